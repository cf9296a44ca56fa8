"""The settings of a run and of its learners, and the schedules that they may follow."""
