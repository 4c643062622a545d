model: sentence-transformers/all-MiniLM-L6-v2
seed: 7
epochs: 3
rate: 0.0001
