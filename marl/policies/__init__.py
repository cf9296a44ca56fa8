"""Whatever acts: policies, bots and the controller, and how they are saved, named and exported."""
