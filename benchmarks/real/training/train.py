"""Fine-tunes a small model from the Hugging Face cache, in the way that many projects do."""

import logging
from pathlib import Path

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer
from tuning import examples


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    torch.manual_seed(config.seed)
    out = Path(HydraConfig.get().runtime.output_dir)
    tokenizer, model = (one.from_pretrained(config.model) for one in (AutoTokenizer, AutoModel))
    head = torch.nn.Linear(model.config.hidden_size, 2)
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], config.rate)
    data = examples(256, torch.Generator().manual_seed(config.seed))
    loader = DataLoader(data, batch_size=16, shuffle=True, num_workers=2)
    with SummaryWriter(out / "board") as board:
        for epoch in range(config.epochs):
            for texts, labels in tqdm(loader, desc=f"epoch {epoch}"):
                tokens = tokenizer(list(texts), padding=True, return_tensors="pt")
                loss = torch.nn.functional.cross_entropy(head(model(**tokens)[0][:, 0]), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            board.add_scalar("loss", loss.item(), epoch)
            logging.getLogger("train").info("epoch %d: loss %.6f", epoch, loss.item())
    torch.save(head.state_dict(), out / "head.pt")


if __name__ == "__main__":
    main()
