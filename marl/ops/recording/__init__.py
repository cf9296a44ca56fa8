"""Records a function of torch calls once, and replays it on fixed buffers."""
