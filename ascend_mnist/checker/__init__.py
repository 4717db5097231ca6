"""Predicts, with no CANN installed, whether a converter accepts a graph."""

from ascend_mnist.checker.api import check, check_graph
from ascend_mnist.checker.layers import Layer, list_layers
from ascend_mnist.checker.report import Report

__all__ = ["Layer", "Report", "check", "check_graph", "list_layers"]
