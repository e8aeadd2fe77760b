"""Run a model: back ends, resumable runs, and distillation."""
