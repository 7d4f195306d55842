"""From records to packs: vocabulary, tasks, pieces, the token store and packing."""
