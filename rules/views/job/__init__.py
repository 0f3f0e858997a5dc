"""Jobs, their launches and their ranks, whichever communication library they use."""
