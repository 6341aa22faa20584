"""Read, predict, regrid and write: from a scene to its results."""
