"""Settings found by `marl tune`.

It takes 5 finished seeds to say whether the tuned settings are better than the defaults.
"""

from marl import Scenario

scenario = Scenario(
    steps=40,
    env='marl/spread-v0',
    env_args={'max_cycles': 5},
    algo='dqn',
    settings={
        'evaluations': 2,
        'eval_episodes': 4,
        'num_envs': 2,
        'hidden': [4],
        'replay_size': 64,
        'snapshot_every': 0,
        'batch_size': 8,
        'lr': [[0.0, 0.00101], [1.0, 8.4e-06]],
        'gamma': 0.85,
        'optimizer': 'adam',
        'n_step': 3,
        'tau': 0.00821,
        'update_every': 21,
    },
)

if __name__ == "__main__":
    scenario.main()
