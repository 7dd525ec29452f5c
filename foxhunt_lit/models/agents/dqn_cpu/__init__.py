"""DQN's updates on a CPU, which Numba compiles. They compute what `dqn_learner` does, up to rounding.

Start at `member.run_updates`. The kernels work on one member, so their arrays have no member axis. They check no
bounds, so an index must never come from a number that may be NaN or infinite. Called from Python, a kernel runs
uncompiled, with NumPy's checks.
"""
