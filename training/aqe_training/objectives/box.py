"""The loss of a box in any code, which is all that a host needs to know about angles."""

from torch import Tensor

from aqe_engine.network.calibrated import CalibratedCode
from aqe_engine.network.codes import Turned, Widened, turned
from aqe_engine.network.detector import BoxCode
from aqe_engine.network.published import LongEdgeCode
from aqe_training.config import LossConfig
from aqe_training.objectives.calibrated import calibrated_loss
from aqe_training.objectives.published import auxiliary_loss, long_edge_loss


def box_loss(code: BoxCode, codes: Tensor, references: Tensor, truth: Tensor, config: LossConfig) -> Tensor:
    """Return the loss of each row of `codes` against its true box."""
    match code:
        case Turned(inner):
            in_frame = turned(truth, references[..., :2], -references[..., 3])
            return box_loss(inner, codes, references[..., :3], in_frame, config)
        case Widened(inner, spare):
            own, auxiliary = codes.split([inner.width, spare], -1)
            return box_loss(inner, own, references, truth, config) + auxiliary_loss(auxiliary, truth, config)
        case CalibratedCode():
            return calibrated_loss(code, codes, references, truth, config)
        case LongEdgeCode():
            return long_edge_loss(code, codes, references, truth, config)
    raise TypeError(f"There is no loss for {code}.")
