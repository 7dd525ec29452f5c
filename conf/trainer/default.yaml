max_epochs: 20
accelerator: auto # cpu, or gpu, which fails if none can be used
devices: 1 # or [N] for card N
precision: 32-true # or bf16-mixed
check_val_every_n_epoch: 1
enable_progress_bar: true
