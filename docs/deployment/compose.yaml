# Two containers on one GPU: `serve` goes first whenever it has work, and `train` has the rest.
# Put your programs in the two commands, and the image that holds them in BASE.
#
#     BASE=IMAGE docker compose -f docs/deployment/compose.yaml up --build

x-job: &job
  build:
    context: ../..
    dockerfile: docs/deployment/Dockerfile
    args: [BASE]
  read_only: true
  volumes: ["meeting:/run/warpshim"]
  group_add: ["2000"]
  # Triton and others load what they compile there.
  tmpfs: ["/tmp:exec"]
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, device_ids: ["0"], capabilities: [gpu] }]

services:
  serve:
    <<: *job
    command: ["python3", "serve.py"]
    environment:
      WARPSHIM_JOB: serve
      WARPSHIM_PRIORITY: high
      WARPSHIM_MEMORY_LIMIT: 25%

  train:
    <<: *job
    command: ["python3", "train.py"]
    environment:
      WARPSHIM_JOB: train
      WARPSHIM_MEMORY_LIMIT: 70%

volumes:
  # In memory, because the ledger is written thousands of times a second.
  meeting:
    driver_opts: { type: tmpfs, device: tmpfs, o: "gid=2000,mode=2770" }
