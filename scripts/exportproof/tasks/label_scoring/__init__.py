"""`label-scoring`: a text against labels that come with it, as GLiFormer scores them."""
