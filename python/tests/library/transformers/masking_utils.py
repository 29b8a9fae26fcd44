def create_mask(inputs_embeds, attention_mask):
    return attention_mask[:, None]


def create_moved_mask(inputs_embeds, attention_mask):
    return attention_mask.to(inputs_embeds.device)
