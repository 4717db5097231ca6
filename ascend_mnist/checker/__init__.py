"""Predicts, with no CANN installed, whether a converter accepts a graph."""

from ascend_mnist.checker.api import check
from ascend_mnist.checker.judging import check_graph
from ascend_mnist.checker.report import Endpoint, Report

__all__ = ["Endpoint", "Report", "check", "check_graph"]
