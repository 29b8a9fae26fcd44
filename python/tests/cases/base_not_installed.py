"""A model of transformers whose source is not there."""

from transformers import AbsentForCausalLM


class Net(AbsentForCausalLM):  # finding: [unseen_child]
    pass
