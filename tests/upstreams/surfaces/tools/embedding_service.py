"""An OpenAI-compatible embedding service on loopback, with a real model: `… PORT MODEL`.

It runs in an environment of its own, with onnxruntime, tokenizers and huggingface-hub.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

port, model = sys.argv[1:]
tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
tokenizer.padding = None
encoder = tokenizer.compile()
session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))


def embed(text):
    ids = np.array([encoder.encode(text).ids], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return (mean / np.linalg.norm(mean)).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        data = [{"index": n, "embedding": embed(text)} for n, text in enumerate(texts)]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"object": "list", "model": model, "data": data}).encode())


HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
