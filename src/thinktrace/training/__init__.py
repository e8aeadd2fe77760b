"""Guard a training run: probe, callback, anchor loss and adapter repair. Needs torch."""
