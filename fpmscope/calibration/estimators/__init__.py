"""The fits that the steps share. They import torch."""
