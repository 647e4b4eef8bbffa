"""Plait's peers, each set up as well as it can be."""

from pathlib import Path

import onnxruntime


def onnxruntime_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def fuse_transformer(model: Path, heads: int, features: int) -> bytes:
    """The model after ONNX Runtime's offline tool, which fuses more than a session does."""
    from onnxruntime.transformers import optimizer  # Slow to import, and needed only here.

    fused = optimizer.optimize_model(str(model), "bert", heads, features, opt_level=0)
    return fused.model.SerializeToString()
