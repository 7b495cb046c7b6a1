"""What the daemon, run, top and the library share: the sampler, pipeline and recorder."""
