"""Where rows live, behind the interface of `base.Store`."""
