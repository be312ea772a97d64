"""Steps, which are operations on views. Each selects its kernels, binds their arguments and splits work into tasks."""
