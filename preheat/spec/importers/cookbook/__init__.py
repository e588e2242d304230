"""The SGLang cookbook's configs: JavaScript modules with one launch for each cell of a grid."""
