"""One small file of each text format, and the ways in which people save such a file."""

import dataclasses
import re
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"

JOBS = "1,1,64,32,14,12,3,2,1\n1,2,1024,4096,1,1,1,1,0\n1,3,1,96,28,28,3,3,2\n1,4,20,128,64,1,1,1,3\n"
CONV_HEADER = "Layer name,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides\n"
SCALESIM_CONV = CONV_HEADER + "Stem,224,160,7,5,3,64,2\nBlock_DP,56,56,3,3,64,1,1\nHead,1,1,1,1,512,10,1\n"
SCALESIM_GEMM = "Layer,M,N,K\nQK,128,96,64\nOut,20,30,40\n"
OWN = (SAMPLES / "workload-v1.csv").read_text()
COSTS = (SAMPLES / "costs-v1.csv").read_text()
GRAPH = (SAMPLES / "workload-v2.csv").read_text()
GRAPH_COSTS = (SAMPLES / "costs-v2.csv").read_text()
PLATFORM = (SAMPLES / "platform-v1.toml").read_text()
MAESTRO = """\
// One layer of each type
Constant Side 28;
Network Small {
  Layer Stem {
    Type: CONV
    Stride { X: 2, Y: 3 }
    Dimensions { N: 2, K: 16, C: 3, R: 3, S: 5, Y: Side, X: 32 }
    Dataflow {
      TemporalMap(Sz(R),1) Y'; // a stray } in a comment
    }
  }
  Layer Spatial { Type: DSCONV Dimensions { K: 1, C: 16, R: 3, S: 3, Y: 9, X: 14 } }
  Layer Grouped { Type: NGCONV Dimensions { G: 4, K: 8, C: 16, R: 1, S: 1, Y: 7, X: 7 } }
  Layer Up { Type: TRCONV Dimensions { K: 8, C: 32, R: 2, S: 2, Y: 7, X: 7 } }
  Layer Head { Type: GEMM Dimensions { M: 4, N: 10, K: 8 } }
}
"""
GAMMA = "K,C,Y,X,R,S,T\n64,32,14,12,3,2,1\n1,96,28,28,3,3,2\n20,128,64,1,1,1,3\n"
XRBENCH = """\
Network eyes {
  FPS: 60
  Layer a { Type: CONV Dimensions: { K: 8, C: 4, Y: 9, X: 9, R: 3, S: 3 } }
}
Network gaze {
  Dependency: { eyes }
  Probability: 0.5
  Layer b { Type: GEMM Dimensions: { M: 4, N: 10, K: 8 } }
  Layer c { Type: GEMM Dimensions: { M: 4, N: 2, K: 10 } }
  FPS: 29.97
}
"""
TABLES = {
    "jobs": JOBS,
    "gamma": GAMMA,
    "scalesim-conv": SCALESIM_CONV,
    "scalesim-gemm": SCALESIM_GEMM,
    "own": OWN,
}


def _with_fractions(text):
    return re.sub(r"(?<![\w.])(\d+)(?=[,;\n])", r"\1.0", text)


TEXT_SAVINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last line end": str.rstrip,
}
TABLE_SAVINGS = {
    **TEXT_SAVINGS,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "padded": lambda text: text.replace(",", " ,\t "),
    "upper case": str.upper,
    "lower case": str.lower,
    "empty rows": lambda text: text.replace("\n", "\n,,,,\n"),
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "64.0": _with_fractions,
    "64,0": lambda text: _with_fractions(text).replace(",", ";").replace(".", ","),
    "quoted": lambda text: re.sub(r"(?m)(?:^|(?<=,))([^,\n]+)", r'"\1"', text),
    "title": lambda text: "Layers of my model, as of 2024\n\n" + text,
    "Windows title": lambda text: ("Modèle à trois couches\n" + text).encode("cp1252"),
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
}


def saved(folder, content, name="net.txt"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def without_case(workload):
    return [
        dataclasses.replace(layer, name=layer.name.lower(), tenant=layer.tenant.lower())
        for layer in workload.layers
    ]
