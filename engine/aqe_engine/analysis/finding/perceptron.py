"""A perceptron with one hidden layer, and its fitting by AdamW in numpy."""

from typing import NamedTuple

import numpy as np

from aqe_engine.geometry.boxes import Array

_WARM_UP_STEPS = 20
_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.99


class Perceptron(NamedTuple):
    hidden_weights: Array
    hidden_biases: Array
    output_weights: Array
    output_biases: Array

    def logits(self, features: Array) -> Array:
        return self.logits_of_sums(features @ self.hidden_weights)

    def logits_of_sums(self, sums: Array) -> Array:
        """Go on from the (n, hidden) products of features and hidden weights, which this overwrites."""
        sums += self.hidden_biases
        return np.maximum(sums, 0, out=sums) @ self.output_weights + self.output_biases


class Recipe(NamedTuple):
    hidden: int
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float
    dropout: float = 0.0


class Group(NamedTuple):
    """Rows of (n, inputs) features and (n, outputs) targets from 0 to 1, which are drawn so often in all.

    Where `certainty` is under 1, the rows are unlabelled and their targets 0. The chance of such a target is then taken
    to be `1 - certainty * p` (Elkan and Noto, 2008), so that a real object among them is not taught as a false one.
    """

    features: Array
    targets: Array
    weight: float
    certainty: float = 1.0


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2


def fit(groups: list[Group], recipe: Recipe, random: np.random.Generator) -> Perceptron:
    """Minimise the cross-entropy. The features need not be standardised."""
    groups = [group for group in groups if len(group.features)]
    counts = [len(group.features) for group in groups]
    features = np.concatenate([group.features for group in groups], dtype=np.float32)
    targets = np.concatenate([group.targets for group in groups], dtype=np.float32)
    weights = np.repeat([group.weight / len(group.features) for group in groups], counts)
    certainties = np.repeat(np.array([group.certainty for group in groups], np.float32), counts)
    mean = features.mean(0)
    features -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", features, features) / len(features))
    spread += 0.1 * spread.mean() + 1e-6
    features /= spread

    model = _untrained(features.shape[1], recipe.hidden, targets.shape[1], random)
    means = [np.zeros_like(each) for each in model]
    squares = [np.zeros_like(each) for each in model]
    batches = random.choice(len(features), (recipe.steps, recipe.batch), p=weights / weights.sum())
    for step, rows in enumerate(batches):
        inputs = features[rows]
        if recipe.dropout:
            inputs *= random.random(inputs.shape, np.float32) >= recipe.dropout
            inputs /= 1 - recipe.dropout
        gradients = _gradients(model, inputs, targets[rows], certainties[rows, None])
        rate = recipe.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / recipe.steps)
        for values, gradient, average, square in zip(model, gradients, means, squares, strict=True):
            average += (1 - _MOMENTUM) * (gradient - average)
            square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - square)
            scale = np.sqrt(square / (1 - _SQUARE_MOMENTUM ** (step + 1))) + 1e-8
            values -= rate * (average / scale + recipe.weight_decay * values)
    hidden_weights = model.hidden_weights / spread[:, None]
    return model._replace(hidden_weights=hidden_weights, hidden_biases=model.hidden_biases - mean @ hidden_weights)


def _untrained(inputs: int, hidden: int, outputs: int, random: np.random.Generator) -> Perceptron:
    return Perceptron(
        random.standard_normal((inputs, hidden), np.float32) / inputs**0.5,
        np.zeros(hidden, np.float32),
        random.standard_normal((hidden, outputs), np.float32) * 0.05,
        np.zeros(outputs, np.float32),
    )


def _gradients(model: Perceptron, inputs: Array, targets: Array, certainties: Array) -> list[Array]:
    hidden = np.maximum(inputs @ model.hidden_weights + model.hidden_biases, 0)
    chances = sigmoid(hidden @ model.output_weights + model.output_biases)
    first = chances[:, :1]
    damping = np.where(certainties < 1, certainties * (1 - first) / (1 - certainties * first + 1e-6), 1)
    at_output = (chances - targets) * damping / len(inputs)
    at_hidden = (at_output @ model.output_weights.T) * (hidden > 0)
    return [inputs.T @ at_hidden, at_hidden.sum(0), hidden.T @ at_output, at_output.sum(0)]
