//! Reading: large, damaged and unusual files.

use std::io::{self, Read, Seek, SeekFrom};

use kernel_graph::Role;
use onnx_import::{Error, Model, Options};

use crate::build::{BOOL, FLOAT, INT4, Message, assert_mentions, named, new, node, shape, tensor};

/// A file of `head`, a long run of zeros, then `tail`, which counts the bytes read from it.
struct Hollow {
    head: Vec<u8>,
    zeros: u64,
    tail: Vec<u8>,
    at: u64,
    bytes_read: u64,
}

impl Hollow {
    fn length(&self) -> u64 {
        self.zeros + (self.head.len() + self.tail.len()) as u64
    }
}

impl Read for Hollow {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min((self.length() - self.at) as usize);
        for byte in &mut buffer[..count] {
            let in_tail = self.at.checked_sub(self.zeros + self.head.len() as u64);
            *byte = in_tail.map_or(*self.head.get(self.at as usize).unwrap_or(&0), |at| {
                self.tail[at as usize]
            });
            self.at += 1;
        }
        self.bytes_read += count as u64;
        Ok(count)
    }
}

impl Seek for Hollow {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::End(by) => self.length().strict_add_signed(by),
            SeekFrom::Current(by) => self.at.strict_add_signed(by),
        };
        Ok(self.at)
    }
}

#[test]
fn two_gigabytes_of_embedded_weights_are_not_read() {
    let zeros = 2_000_000_000;
    let around = |outer: Message, field, inner: Message| {
        outer
            .header(field, inner.0.len() as u64 + zeros)
            .then(inner)
    };
    // As raw bytes, and as packed floats.
    for payload in [9, 4] {
        let weight = tensor("w", FLOAT, &[50_000, 10_000]).header(payload, zeros);
        let graph = around(
            new()
                .input("x", FLOAT, "1,50000")
                .op("MatMul", "x w", "y")
                .outputs("y"),
            5,
            weight,
        );
        let head = around(new().number(1, 10), 7, graph).0;
        let tail = new().bytes(8, new().number(2, 21)).0;
        let mut file = Hollow {
            head,
            zeros,
            tail,
            at: 0,
            bytes_read: 0,
        };

        let graph = Model::read(&mut file)
            .unwrap()
            .import(&Options::new())
            .unwrap()
            .into_graph();
        assert_eq!(
            (named(&graph, "w").bytes(), shape(&graph, "y")),
            (zeros, &[1, 10_000][..])
        );
        assert!(file.bytes_read < 100_000, "{}", file.bytes_read);
    }
}

fn sample() -> Message {
    let branch = |op| new().op(op, "r", "b").outputs("b");
    let step = new()
        .parameters("i go s")
        .op("Identity", "go", "on")
        .with(node("Concat", "s z", "t").int("axis", 0));
    new()
        .input("x", FLOAT, "2,6")
        .input("c", BOOL, "")
        .weight("w", FLOAT, &[600, 4])
        .vector("to", &[3, -1])
        .vector("n", &[2])
        .op("Reshape", "x to", "r")
        .with(
            node("If", "c", "z")
                .body("then_branch", branch("Relu"))
                .body("else_branch", branch("Neg")),
        )
        .with(node("Loop", "n _ z", "l").body("body", step.outputs("on t")))
        .with(node("Transpose", "w", "wt").ints("perm", &[1, 0]))
        .op("MatMul", "l wt", "y")
        .outputs("y")
}

#[test]
fn every_cut_of_a_file_is_refused() {
    let bytes = sample().model().0;
    assert!(Model::is_signature(&bytes));
    assert_eq!(shape(&sample().import(&Options::new()), "y"), [9, 600]);
    for length in 0..bytes.len() {
        let error = Model::from_bytes(&bytes[..length]).unwrap_err();
        assert!(
            matches!(error, Error::Truncated { .. } | Error::NotOnnx { .. }),
            "{length}: {error}"
        );
    }
    assert_mentions(
        &Model::from_bytes(&bytes[..100]).unwrap_err().to_string(),
        &["truncated", "100 bytes"],
    );
}

#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(9);
    let mut imported = 0;
    for _ in 0..4000 {
        let mut bytes = sample().model().0;
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..bytes.len());
            let from = random.usize(..bytes.len());
            bytes[at] = [bytes[from], random.u8(..), bytes[at] ^ 1][random.usize(..3)];
        }
        let outcome = Model::from_bytes(&bytes).and_then(|model| model.import(&Options::new()));
        assert!(!matches!(outcome, Err(Error::Graph(_))), "{outcome:?}");
        imported += usize::from(outcome.is_ok());
    }
    assert!(
        imported > 100,
        "the damage should often get past the reader"
    );
}

#[test]
fn other_formats_are_not_onnx() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    for bytes in [
        &b"id,lower,upper,size\na,0,1,8\n"[..],
        b"{\"version\": 1}",
        b"PK\x03\x04\0\0\0\0",
        &[0; 64],
        pointer,
    ] {
        assert!(!Model::is_signature(bytes));
        assert_mentions(
            &Model::from_bytes(bytes).unwrap_err().to_string(),
            &["not an ONNX model"],
        );
    }
}

#[test]
fn bodies_nest_to_the_limit_and_no_further() {
    let nested = |depth| {
        let innermost = new().op("Relu", "x", "y0").outputs("y0");
        let graph = (1..=depth).fold(innermost, |inner, level| {
            let result = format!("y{level}");
            let other = new().op("Neg", "x", "n").outputs("n");
            new()
                .with(
                    node("If", "c", &result)
                        .body("then_branch", inner)
                        .body("else_branch", other),
                )
                .outputs(&result)
        });
        graph.input("x", FLOAT, "4").input("c", BOOL, "")
    };
    assert_eq!(shape(&nested(16).import(&Options::new()), "y16"), [4]);
    assert_mentions(
        &nested(17).refusal(&Options::new()),
        &["more than 16 levels"],
    );
    assert_mentions(
        &nested(2000).refusal(&Options::new()),
        &["more than 16 levels"],
    );
}

#[test]
fn broken_graphs_are_named() {
    let start = || new().input("x", FLOAT, "4").outputs("y");
    for (graph, parts) in [
        (start().op("Add", "x gone", "y"), ["make_y", "`gone`"]),
        (
            start().op("Relu", "x", "y").op("Neg", "x", "y"),
            ["`y`", "twice"],
        ),
        (
            start().op("Relu", "z", "y").op("Neg", "y", "z"),
            ["make_y", "cycle"],
        ),
        (start(), ["`y`", "nothing produces"]),
    ] {
        assert_mentions(&graph.refusal(&Options::new()), &parts);
    }
}

#[test]
fn unsorted_and_unnamed_nodes_are_accepted() {
    let unnamed = |op, input, output| new().names(1, input).names(2, output).bytes(4, op);
    let graph = new()
        .input("x", FLOAT, "4")
        .with(unnamed("Neg", "a", "y"))
        .with(unnamed("Relu", "x", "a"))
        .outputs("y");
    let graph = graph.import(&Options::new());
    assert_eq!(
        graph
            .kernels()
            .map(|(_, kernel)| kernel.name())
            .collect::<Vec<_>>(),
        ["Relu_1", "Neg_0"]
    );
}

#[test]
fn four_bit_tensors_are_packed() {
    let graph = new()
        .weight("w", INT4, &[3, 5])
        .input("s", FLOAT, "")
        .op("DequantizeLinear", "w s", "y")
        .outputs("y");
    let graph = graph.import(&Options::new());
    assert_eq!(
        (named(&graph, "w").bytes(), named(&graph, "y").bytes()),
        (8, 60)
    );
}

fn function(name: &str, nodes: &[Message]) -> Message {
    let head = new()
        .bytes(1, name)
        .bytes(10, "local")
        .names(4, "a")
        .names(5, "b a");
    nodes
        .iter()
        .fold(head, |function, node| function.bytes(7, node))
}

#[test]
fn functions_are_inlined_with_their_attributes() {
    let axis = new().bytes(1, "axis").bytes(21, "along").number(20, 2);
    let double = function(
        "Double",
        &[
            node("Relu", "a", "t"),
            node("Concat", "t t", "b").bytes(5, axis),
        ],
    );
    let double = double.bytes(11, new().bytes(1, "along").number(3, 1).number(20, 2));
    let call = |inputs, outputs| node("Double", inputs, outputs).bytes(7, "local");
    let graph = new()
        .input("x", FLOAT, "2,3")
        .with(call("x", "m").int("along", 0))
        .with(call("m", "y same"))
        .outputs("y same");

    let model = Model::from_bytes(&graph.model().bytes(25, double).0).unwrap();
    let graph = model.import(&Options::literal()).unwrap().into_graph();
    assert_eq!(
        [
            shape(&graph, "m"),
            shape(&graph, "y"),
            shape(&graph, "same")
        ],
        [[4, 3], [4, 6], [4, 3]]
    );
    let inner = named(&graph, "make_y/t");
    assert_eq!(
        (inner.role(), graph[inner.producer().unwrap()].module()),
        (Role::Intermediate, "make_y")
    );
}

#[test]
fn a_recursive_function_meets_the_nesting_limit() {
    let call = |inputs, outputs| node("Again", inputs, outputs).bytes(7, "local");
    let graph = new()
        .input("x", FLOAT, "2")
        .with(call("x", "y"))
        .outputs("y");
    let error = Model::from_bytes(
        &graph
            .model()
            .bytes(25, function("Again", &[call("a", "b")]))
            .0,
    )
    .unwrap_err();
    assert!(matches!(error, Error::Limit { limit: 16, .. }), "{error}");
}

#[test]
fn modules_come_from_metadata_or_names() {
    let namespace =
        ": Net/enc: Encoder/enc.layers.0: Layer/enc.layers.0.act: ReLU/relu: aten.relu.default";
    let recorded = node("Relu", "x", "a").bytes(9, new().bytes(1, "namespace").bytes(2, namespace));
    let scoped = node("Neg", "a", "y").bytes(3, "/enc/layers.0/act/Neg");
    let graph = new()
        .input("x", FLOAT, "4")
        .with(recorded)
        .with(scoped)
        .outputs("y")
        .import(&Options::new());
    assert_eq!(
        graph
            .kernels()
            .map(|(_, kernel)| kernel.module())
            .collect::<Vec<_>>(),
        ["enc/layers.0/act"; 2]
    );
}
