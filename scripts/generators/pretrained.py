"""Export the stream benchmark's pretrained models from Hugging Face, each as a case with a SavedModel.

Needs `pip install transformers==4.52.4 tf-keras safetensors`: current transformers releases have no TensorFlow models.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # The TensorFlow models of transformers are written for Keras 2.

import numpy as np
import tensorflow as tf
import transformers

from scripts.harness.cases import Feeds, save_case
from scripts.harness.streams import SAMPLE_RATE

SAMPLE_TEXTS = ["The update installed without errors.", "Battery life is short, and the screen scratches easily."]


def export_case(
    directory: Path,
    model: transformers.TFPreTrainedModel,
    run_model: Callable[..., dict[str, tf.Tensor]],
    feeds: Feeds,
    shapes: dict[str, tuple[int | None, ...]],
) -> None:
    """Save `run_model` with the weights of `model`. An input that is not in `shapes` has two dynamic dimensions."""
    specs = {name: tf.TensorSpec(shapes.get(name, (None, None)), x.dtype, name) for name, x in feeds.items()}
    signature = tf.function(run_model).get_concrete_function(**specs)
    checkpoint = tf.train.Checkpoint(weights=list(model.weights))
    tf.saved_model.save(checkpoint, str(directory / "saved_model"), signatures=signature)
    outputs = signature(**{name: tf.constant(x) for name, x in feeds.items()})
    metadata = {
        "source": model.name_or_path,
        "model": "saved_model",
        "signature": "serving_default",
        "tags": ["serve"],
        "inputs": list(feeds),
        "outputs": list(outputs),
    }
    save_case(directory, metadata, list(feeds.values()), [y.numpy() for y in outputs.values()])


def export_text_encoder(directory: Path, model_id: str, model_class: type) -> None:
    model = model_class.from_pretrained(model_id)
    tokens = transformers.AutoTokenizer.from_pretrained(model_id)(SAMPLE_TEXTS, padding=True)
    feeds = {name: np.int32(values) for name, values in tokens.items()}
    export_case(directory, model, lambda **inputs: dict(model(inputs)), feeds, {})


def export_decoder_step(directory: Path, model_id: str, model_class: type) -> None:
    """Export one step, which takes the stacked key/value cache as `past` and returns it extended as `present`."""
    model = model_class.from_pretrained(model_id)

    def run_step(input_ids: tf.Tensor, past: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(input_ids=input_ids, past_key_values=tf.unstack(past), use_cache=True)
        return {"logits": outputs.logits[:, -1], "present": tf.stack(outputs.past_key_values)}

    token_ids = np.int32(transformers.AutoTokenizer.from_pretrained(model_id)(SAMPLE_TEXTS[:1]).input_ids)
    past = np.stack(model(input_ids=token_ids[:, :-1], use_cache=True).past_key_values)
    layer_count, _, _, head_count, _, head_size = past.shape
    shapes = {"past": (layer_count, 2, None, head_count, None, head_size)}
    export_case(directory, model, run_step, {"input_ids": token_ids[:, -1:], "past": past}, shapes)


def export_speech_encoder(directory: Path, model_id: str, model_class: type) -> None:
    model = model_class.from_pretrained(model_id)
    feeds = {"input_values": np.random.default_rng(0).standard_normal((1, SAMPLE_RATE), np.float32)}
    export_case(directory, model, lambda **inputs: {"logits": model(inputs).logits}, feeds, {})


# case name -> (exporter, model ID, model class)
MODELS = {
    "minilm": (export_text_encoder, "sentence-transformers/all-MiniLM-L6-v2", transformers.TFAutoModel),
    "distilbert_sst2": (
        export_text_encoder,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        transformers.TFAutoModelForSequenceClassification,
    ),
    "distilgpt2_cached": (export_decoder_step, "distilbert/distilgpt2", transformers.TFAutoModelForCausalLM),
    "wav2vec2": (export_speech_encoder, "facebook/wav2vec2-base-960h", transformers.TFWav2Vec2ForCTC),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("-o", "--output", type=Path, default=Path("zoo/streams"), help="cases go to OUTPUT/NAME")
    options = parser.parse_args()
    for name in options.models:
        export_model, model_id, model_class = MODELS[name]
        export_model(options.output / name, model_id, model_class)
        print(f"exported {model_id} to {options.output / name}")


if __name__ == "__main__":
    main()
