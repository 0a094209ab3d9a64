//! SOMAS dumps with what CPU dumps lack: shared streams, control edges, lists with guards and lifelong kinds.

use kernel_graph::{Lifelong, Role};
use mem_formats::{Format, SomasDump};
use mem_reuse::{Search, plan, verify_graph};

const DUMP: &str = "All Parameters:

index:|size:|source node name:|node out index:
%0P|#64S|weight|0

All Tensors:

index:|aligned_size:|original_size:|offset:|type:|lifelong:|life_start:|life_end:|source node name:
%0T|#1024S|#64S|&512|Common|LifeLongNone|0|2|Mul-op0
%1T|#1024S|#64S|&1024|Common|LifeLongNone|1|2|Mul-op0
%2T|#512S|#64S|&2048|Union|LifeLongNone|2|3|AllReduce-op0
%3T|#512S|#64S|&2048|Union|LifeLongNone|3|4|AssignAdd-op0
%4T|#0S|#64S|&0|GraphInput|LifeLongNone|4|4|Momentum-op0
%5T|#512S|#8S|&2560|Workspace|LifeLongGraphAll|4|4|Momentum-op0
%6T|#512S|#8S|&0|Workspace|LifeLongNone|5|5|Late-op0
%7T|#512S|#8S|&2048|OutputOnly|LifeLongGraphEnd|6|6|Last-op0
%0CT|#0S|#0S|&0|Control|LifeLongNone|2|5|AllReduce-op0

All Nodes:

$0|Mul-op0|0|inputs[%0P, ]|outputs[%0T, ]|workspace[]|ctrl_inputs[]|ctrl_outputs[]|streamID[@0]
$1|Mul-op0|0|inputs[%0P, ]|outputs[%1T, ]|workspace[]|ctrl_inputs[]|ctrl_outputs[]|streamID[@0]
$2|AllReduce-op0|1|inputs[%0T, %1T, ]|outputs[%2T, ]|workspace[]|ctrl_inputs[]|ctrl_outputs[%0CT, ]|streamID[@1]
$3|Net/AssignAdd-op0|0|inputs[%2T, ]|outputs[%3T, ]|workspace[]|ctrl_inputs[]|ctrl_outputs[]|streamID[@1]
$4|Momentum-op0|0|inputs[%0P, %3T, ]|outputs[%4T, ]|workspace[%5T, ]|ctrl_inputs[]|ctrl_outputs[]|streamID[@1]
$5|Late-op0|0|inputs[]|outputs[]|workspace[%6T, ]|ctrl_inputs[%0CT, ]|ctrl_outputs[]|streamID[@0]
$6|Last-op0|0|inputs[]|outputs[%7T, ]|workspace[]|ctrl_inputs[]|ctrl_outputs[]|streamID[@2]

All Union Tensors Info:

union tensors: [%2T %3T ]

All Original Contiguous Tensors Info:

contiguous tensors: [%0T %1T ]

All Stream Groups:

stm1 stm2

Total Memory Size after reused:3072";

fn parse(from: &str, to: &str) -> Result<SomasDump, mem_formats::Error> {
    SomasDump::parse(&DUMP.replace(from, to).replace('|', "\t"))
}

#[test]
fn every_section_reaches_the_graph() {
    assert_eq!(Format::detect(DUMP), Format::Somas);
    let dump = parse("\n", "\r\n").unwrap();
    let graph = dump.graph();
    let tensor = |name| graph.tensor_named(name).unwrap();
    let kernel = |name| &graph[graph.kernel_named(name).unwrap()];
    assert!(kernel("AllReduce-op0").is_collective() && kernel("Mul-op0$1").op() == "Mul");
    assert_eq!(kernel("Momentum-op0").updates(), [tensor("weight")]);
    assert_eq!(kernel("Net/AssignAdd-op0").updates(), [tensor("%2T")]);
    assert_eq!(
        (graph[tensor("%4T")].role(), graph[tensor("%5T")].lifelong()),
        (Role::External, Some(Lifelong::Always))
    );
    assert_eq!(verify_graph(graph, dump.placement()), Ok(()));
    assert_eq!(
        plan(graph, dump.placement().rules(), &Search::new())
            .unwrap()
            .peak_bytes(),
        3072
    );
}

#[test]
fn its_offsets_rely_on_its_control_edges_groups_lists_and_unions() {
    let violation = |from, to| {
        let dump = parse(from, to).unwrap();
        verify_graph(dump.graph(), dump.placement()).map_err(|violation| violation.to_string())
    };
    assert!(
        violation("ctrl_inputs[%0CT, ]", "ctrl_inputs[]")
            .unwrap_err()
            .contains("not ordered before `Late-op0`")
    );
    assert!(
        violation("stm1 stm2", "")
            .unwrap_err()
            .contains("not ordered before `Last-op0`")
    );
    assert!(
        violation("&1024|", "&2048|")
            .unwrap_err()
            .contains("right after `%0T`")
    );
    assert!(
        violation("&2048|Union|LifeLongNone|3", "&0|Union|LifeLongNone|3")
            .unwrap_err()
            .contains("bytes into `%2T`")
    );
    assert_eq!(
        violation("&512|Common", "&0|Common"),
        Ok(()),
        "some versions give the guard's own offset"
    );
}

#[test]
fn faults_name_their_line() {
    for (from, to, expected) in [
        (
            "#1024S|#64S|&512",
            "1024|#64S|&512",
            "line 9: `1024` should look like `#512S`",
        ),
        (
            "inputs[%2T, ]",
            "inputs[%9T, ]",
            "line 24: `%9T` is not among",
        ),
        (
            "ctrl_outputs[%0CT, ]",
            "ctrl_outputs[]",
            "line 26: no node sends %0CT",
        ),
        ("Total Memory Size after reused:3072", "", "ends before"),
    ] {
        let message = parse(from, to).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_lifelong_union_keeps_its_last_value() {
    let dump = parse("Union|LifeLongNone|2", "Union|LifeLongGraphEnd|2").unwrap();
    let graph = dump.graph();
    let planned = plan(graph, dump.placement().rules(), &Search::new()).unwrap();
    let offset = |name| {
        planned
            .placement()
            .tensor(graph.tensor_named(name).unwrap())
    };
    assert_eq!(offset("%2T"), offset("%3T"));
    assert_ne!(offset("%2T"), offset("%7T"));
}
