from swift import api


def declared(name, *children, **flags):
    node = {"printedName": name, "usr": f"s:{name}", "declKind": "Struct", **flags}
    return node | {"children": list(children)} if children else node


def test_a_baseline_keeps_only_what_is_public():
    dump = declared(
        "root",
        declared("Model", declared("ask"), declared("engine", isInternal=True)),
        declared("Tensor", declared("shape", isInternal=True), isInternal=True),
        declared("String", declared("quoted", isInternal=True), isExternal=True),
        declared("Watch", declared("push"), isExternal=True),
    )
    assert api.public_part(dump) == declared(
        "root",
        declared("Model", declared("ask")),
        declared("Watch", declared("push"), isExternal=True),
    )


def test_a_public_declaration_that_gets_package_access_is_found():
    baseline = declared("root", declared("Model", declared("ask"), declared("unload")))
    members = declared("ask"), declared("unload", isInternal=True), declared("new", isInternal=True)
    assert api.demoted(baseline, declared("root", declared("Model", *members))) == ["Model.unload"]
