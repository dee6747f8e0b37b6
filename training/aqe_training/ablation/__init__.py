"""The paper's ablation, on any data set: which rows there are, the runs behind them, and the tables."""
