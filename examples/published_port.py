"""Use the published port's classes, in a folder with door.mp4, after `d3 convert mlx d3-edge`."""

from d3_apple import D3MLXVideo

model = D3MLXVideo("d3-edge", "mlx/d3-edge", max_pixels=100_352)
# On Core ML: D3CoreMLVideo("d3-edge", "mlpackages/d3-edge")
questions = {"open": {"type": "noul", "instructions": "Is the door open?"}}
print(model.system_one(state="", questions=questions, videos=["door.mp4"]))
