"""A site's cameras as one service: one process, one model, a history, and outputs.

    config.toml -> Config -> Service -> a Camera each -> Turns -> the model
                                events -> Store -> a Courier for each Output

Settings. `config.read_config` reads the file through `table.Table`, which expands `${NAME}`,
remembers the secrets and names the key of each mistake. The outputs' sections are read in
`outputs/settings.py`, each into a frozen `OutputSettings` whose `build` makes its `Output`.

Outputs. The dashboard is an `Output` too. `Couriers` opens them, replaces those whose
settings a saved edit changed, and closes them; `--check` calls `check` on one that is not open.
`deliver` gets each stored event in order, on a thread of its own, until it succeeds: the output's
cursor is in the store. `notice` and `refresh` tell of the present, and are not kept.

What an output may use of the `Service`, from any thread:

    config, cameras         the settings in force, and each `Camera` by name
    pause(name, paused)     kept across restarts
    turns.load()            how busy the model is, and whether it is overloaded
    refused_edit            why the file as last saved is not in force, or None
    report(message)         one line for the log, with the secrets taken out
    store.snapshot(id)      a start's JPEG, also while the disk is full
    store.trouble           what is not being saved and why, or None
    store.recall, remember  a small JSON value that survives a restart
    store.writing()         a transaction, for tables that `store/database.py` adds
    store.folder            for `store.history.History`, which reads without holding up an alarm

And of a `Camera`: `settings`, `health`, `reason`, `rules` (each a `RuleState`, with its start and
its recent probabilities), `tally()`, `waits` and `recorder.newest()`, a JPEG. A clip is an animated
WebP, which an `<img>` plays. `History.readings` has every probability, around events and between.
"""

EVENT_KINDS = ("start", "end", "offline", "online", "blind", "sighted", "paused", "resumed")
