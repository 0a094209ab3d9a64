//! Where tensors are put.

use device_abstraction::mock::Call;
use kernel_graph::Role::{Dynamic, External, Folded, Input, Intermediate, Output, Weight};
use kernel_graph::{Graph, GraphBuilder, KernelSpec, TensorId};
use mem_adapter::Pool;
use mem_executor::{AddressTable, Executor, Origin};
use mem_reuse::{Profile, Rules};
use tensor_copy_store::Replica;

use crate::{Bench, assert_refused, graph_of, placed, tensor};

fn layer(bytes: u64) -> (Graph, [TensorId; 3]) {
    graph_of(
        [
            tensor("x", 1, Input),
            tensor("w", 1, Weight),
            tensor("y", bytes, Output),
        ],
        &[(0, &["x", "w"], "y")],
    )
}

#[test]
fn the_planner_pads_as_ascends_allocators_do() {
    let filling = 512 - device_abstraction::ASCEND_PADDING_BYTES;
    let padded = [filling, filling + 1].map(|bytes| Profile::Ascend.padded(bytes));
    assert_eq!(padded, [Some(512), Some(1024)]);
}

#[test]
fn weights_are_padded_in_the_static_end_and_folded_ones_take_nothing() {
    let (graph, [w, half, v, folded, y]) = graph_of(
        [
            tensor("w", 512, Weight),
            tensor("half", 256, Intermediate).view_of("w", 256),
            tensor("v", 4, Weight),
            tensor("folded", 1 << 40, Folded),
            tensor("y", 4, Output),
        ],
        &[(0, &["half", "v"], "y")],
    );
    let bench = Bench::new(0);
    let table =
        AddressTable::new(&bench.arena, graph.clone(), &placed(&graph, Rules::new())).unwrap();
    let stats = bench.arena.stats();
    let at = |tensor| table.tensor(tensor).address;
    assert_eq!((stats.static_bytes, stats.dynamic_bytes), (1536, 512));
    assert_eq!(
        [at(w), at(half), at(v)],
        [0, 256, 1024].map(|offset| stats.base.offset(stats.size - 1536 + offset))
    );
    assert_eq!(at(y), stats.base);
    assert_eq!(
        table.inputs(graph.order()[0]),
        [table.tensor(half), table.tensor(v)]
    );
    assert_refused(table.buffer(folded), "`folded` is folded away");
}

#[test]
fn rebinding_an_external_moves_nothing_else() {
    let (graph, [x, tail, a]) = graph_of(
        [
            tensor("x", 4096, External),
            tensor("tail", 96, Intermediate).view_of("x", 4000),
            tensor("a", 512, Output),
        ],
        &[(0, &["tail"], "a")],
    );
    let bench = Bench::new(0);
    let mut executor = bench.lay(
        Executor::builder(),
        &graph,
        Rules::new().with_profile(Profile::Aligned),
    );
    assert_eq!(bench.arena.stats().needed_bytes, 512);
    assert_refused(
        executor.step(|_| unreachable!()),
        "`x` is external and has no buffer",
    );
    let alloc = |bytes| bench.mock.context().alloc(bytes).unwrap();
    let place = executor.addresses().tensor(a);
    assert_refused(
        executor.bind(x, alloc(4095)),
        "`x` has room for 4095 bytes, but needs 4096",
    );
    assert_refused(
        executor.bind(tail, alloc(96)),
        "`tail` aliases another tensor",
    );
    bench.mock.stall(executor.stream(), true).unwrap();
    for value in [3, 7] {
        let buffer = alloc(4096);
        buffer.write(4000, &[value]).unwrap();
        executor.bind(x, buffer).unwrap();
        bench.step(&mut executor);
    }
    assert_eq!(
        (executor.read(a).unwrap(), executor.addresses().tensor(a)),
        (vec![8; 512], place)
    );
    bench.mock.check().unwrap();
}

#[test]
fn a_planned_tensor_cannot_outgrow_its_plan_and_a_dynamic_one_comes_from_the_pool() {
    let (graph, [t, d, head, e]) = graph_of(
        [
            tensor("t", 1024, Input),
            tensor("d", 0, Dynamic),
            tensor("head", 16, Intermediate).view_of("d", 0),
            tensor("e", 0, Dynamic),
        ],
        &[(0, &["t"], "d"), (1, &["head"], "e")],
    );
    let bench = Bench::new(0);
    let pool = Pool::builder().build_in(&bench.arena).unwrap();
    let mut executor = bench.lay(Executor::builder().pool(&pool), &graph, Rules::new());
    let too_large = "`t` has room for 1024 bytes, but needs 1536";
    assert_refused(executor.set_size(t, 1536), too_large);
    assert_refused(executor.write(t, &[0; 1536]), too_large);
    assert_refused(
        executor.bind(t, bench.mock.context().alloc(1536).unwrap()),
        too_large,
    );
    assert_refused(executor.write(t, &[5; 10]), "call `set_size` first");
    executor.set_size(t, 10).unwrap();
    executor.write(t, &[5; 10]).unwrap();
    assert_refused(
        executor.step(|_| Ok(())),
        "`head` has room for 0 bytes, but needs 16",
    );

    for bytes in [100_000, 20, 3_000_000] {
        executor.set_size(d, bytes).unwrap();
        executor
            .step(|launch| {
                if launch.kernel().outputs() == [e] {
                    launch.set_size(e, bytes / 2)?;
                }
                bench.add_one(launch)
            })
            .unwrap();
        assert!(executor.read(e).unwrap() == vec![7; bytes as usize / 2]);
        assert_eq!(pool.stats().live_blocks, 1);
        assert_eq!(
            executor
                .recorder()
                .snapshot()
                .launches
                .pop()
                .unwrap()
                .outputs,
            [executor.addresses().tensor(e)]
        );
    }
    assert_refused(
        executor.read(head),
        "`d` has memory only from its producer to its last reader",
    );
    drop(executor);
    assert_eq!(pool.stats().live_blocks, 0);
    bench.mock.check().unwrap();
}

#[test]
fn the_table_says_which_permissions_the_plan_took() {
    let (graph, [_, a, b, whole, slice, _]) = graph_of(
        [
            tensor("x", 512, Input),
            tensor("a", 4096, Intermediate),
            tensor("b", 4096, Intermediate)
                .may_overwrite(["a"])
                .may_lie_in("whole", 0),
            tensor("whole", 8192, Intermediate),
            tensor("slice", 4096, Intermediate).may_view("whole", 4096),
            tensor("y", 512, Output),
        ],
        &[
            (0, &["x"], "a"),
            (0, &["a"], "b"),
            (0, &["b"], "whole"),
            (0, &["whole"], "slice"),
            (0, &["slice"], "y"),
        ],
    );
    let bench = Bench::new(0);
    let rules = Rules::new().with_profile(Profile::Aligned);
    let mut placement = mem_reuse::Placement::new(&graph, rules, 9216);
    graph
        .tensors()
        .zip([8192, 0, 0, 0, 4096, 8704])
        .for_each(|((id, _), offset)| placement.set_tensor(id, offset));
    let taken = |table: AddressTable| (table.origin(b), table.is_part(b), table.origin(slice));
    let table = AddressTable::new(&bench.arena, graph.clone(), &placement).unwrap();
    assert_eq!(
        taken(table),
        (
            Origin::InPlace(a),
            true,
            Origin::View {
                base: whole,
                offset: 4096
            }
        )
    );
    let table = AddressTable::new(
        &bench.arena,
        graph.clone(),
        &placed(&graph, rules.with_reuse(false)),
    )
    .unwrap();
    assert_eq!(taken(table), (Origin::Fresh, false, Origin::Fresh));
}

#[test]
fn overlaid_graphs_take_turns_in_one_region_and_share_weights() {
    let (small, [x, w, y]) = layer(400);
    let (large, _) = layer(4000);
    let bench = Bench::new(0);
    let mut first = bench.executor(&small);
    let mut second = bench.lay(
        Executor::builder().overlay(&first).share_weights(&first),
        &large,
        Rules::new(),
    );
    assert_eq!(
        (
            bench.arena.stats().static_bytes,
            bench.arena.stats().dynamic_bytes
        ),
        (512, 4608)
    );

    first.write(w, &[10]).unwrap();
    first.write(x, &[1]).unwrap();
    bench.step(&mut first);
    assert_eq!(first.read(y).unwrap(), [12; 400]);
    second.write(x, &[2]).unwrap();
    assert_refused(
        first.read(y),
        "`y` was overwritten by a graph that overlays this one",
    );
    assert_refused(
        second.step(|_| Ok(first.step(|_| Ok(()))?)),
        "run them one at a time",
    );
    bench.step(&mut second);
    assert_eq!(second.read(y).unwrap(), [13; 4000]);
    assert_refused(first.step(|_| Ok(())), "`x` was overwritten");
    first.write(x, &[3]).unwrap();
    assert_refused(first.read(y), "`y` was overwritten");
    bench.step(&mut first);
    assert_eq!(
        (first.read(y).unwrap()[0], first.replica(w).unwrap()),
        (14, second.replica(w).unwrap())
    );
    bench.mock.check().unwrap();

    let _above = bench.executor(&small);
    let (larger, _) = layer(40_000);
    let placement = placed(&larger, Rules::new());
    assert_refused(
        Executor::builder()
            .overlay(&first)
            .build(&bench.arena, larger, &placement),
        "largest first",
    );
    bench.arena.reset_dynamic();
    assert_refused(first.step(|_| Ok(())), "the arena was reset");
}

#[test]
fn an_input_refilled_on_the_stream_is_declared_and_a_failed_step_has_no_results() {
    let (graph, [x, w, y]) = layer(4);
    let bench = Bench::new(0);
    let mut first = bench.executor(&graph);
    let mut second = bench.lay(Executor::builder().overlay(&first), &graph, Rules::new());
    for executor in [&mut first, &mut second] {
        executor.write(w, &[10]).unwrap();
        executor.write(x, &[1]).unwrap();
        bench.step(executor);
    }
    first
        .stream()
        .fill(&first.addresses().buffer(x).unwrap(), 5)
        .unwrap();
    assert_refused(first.step(|_| Ok(())), "call `mark_written`");
    first.mark_written(x).unwrap();
    assert_refused(second.read(y), "`y` was overwritten");
    assert_refused(
        first.step(|_| Err("no such operator".into())),
        "no such operator",
    );
    assert_refused(
        first.read(y),
        "`y` may have no value, as the last step failed",
    );
    assert_eq!(
        [x, w].map(|tensor| first.read(tensor).unwrap()),
        [[5], [10]]
    );
    bench.step(&mut first);
    assert_eq!(first.read(y).unwrap(), [16; 4]);
}

#[test]
fn a_model_is_loaded_again_over_its_weights_or_in_a_released_arena() {
    let (graph, _) = graph_of(
        [tensor("w", 40 << 20, Weight), tensor("y", 1, Output)],
        &[(0, &["w"], "y")],
    );
    let bench = Bench::new(0);
    let old = bench.executor(&graph);
    let builder = Executor::builder().share_weights(&old);
    let taken = bench.arena.stats().needed_bytes;
    drop(old);
    bench.arena.reset_dynamic();
    assert!(bench.arena.stats().static_bytes >= 40 << 20);
    bench.step(&mut bench.lay(builder, &graph, Rules::new()));
    assert_eq!(bench.arena.stats().needed_bytes, taken);

    bench.arena.release().unwrap();
    assert_eq!(bench.mock.allocated_bytes(), 0);
    bench.arena.initialize().unwrap();
    bench.step(&mut bench.executor(&graph));
    assert_eq!(bench.arena.stats().needed_bytes, taken);
}

fn sized(weight: u64, output: u64) -> (Graph, [TensorId; 2]) {
    graph_of(
        [tensor("w", weight, Weight), tensor("y", output, Output)],
        &[(0, &["w"], "y")],
    )
}

fn taken(bench: &Bench) -> (u64, u64) {
    let stats = bench.arena.stats();
    (stats.static_bytes, stats.dynamic_bytes)
}

#[test]
fn a_dropped_executor_or_table_gives_its_memory_back() {
    let bench = Bench::new(0);
    // Each fills most of the arena, from one end or the other.
    for (weight, output) in [(1, 60 << 20), (60 << 20, 1), (30 << 20, 30 << 20)] {
        let (graph, _) = sized(weight, output);
        bench.step(&mut bench.executor(&graph));
        drop(
            AddressTable::new(&bench.arena, graph.clone(), &placed(&graph, Rules::new())).unwrap(),
        );
        assert_eq!(taken(&bench), (0, 0));
    }

    // The next model is loaded before the last is dropped, beside one that keeps running.
    let (graph, [w, y]) = sized(8 << 20, 8 << 20);
    let mut current = bench.executor(&graph);
    let mut other = bench.executor(&graph);
    other.write(w, &vec![7; 8 << 20]).unwrap();
    bench.step(&mut other);
    for _ in 0..10 {
        bench.step(&mut current);
        current = bench.executor(&graph);
    }
    assert_eq!([w, y].map(|tensor| other.read(tensor).unwrap()[0]), [7, 8]);
    drop((other, current));
    assert_eq!(taken(&bench), (0, 0));
    bench.mock.check().unwrap();
}

#[test]
fn memory_stays_for_as_long_as_anything_shares_it() {
    let bench = Bench::new(0);
    let (small, _) = sized(1, 1);
    let (large, [w, y]) = sized(1, 4096);
    let first = bench.executor(&small);
    let builder = Executor::builder().overlay(&first).share_weights(&first);
    let mut second = bench.lay(builder, &large, Rules::new());
    let both = taken(&bench);
    drop(first);
    assert_eq!(taken(&bench), both);

    let replica = second.replica(w).unwrap();
    let output = second.addresses().buffer(y).unwrap();
    drop(second);
    assert_eq!(taken(&bench), both);
    drop(replica);
    assert_eq!(taken(&bench), (0, both.1));
    drop(output);
    assert_eq!(taken(&bench), (0, 0));
}

#[test]
fn a_kernels_write_reaches_every_copy_and_a_read_copies_nothing_back() {
    let (graph, [c3, _]) = graph_of(
        [
            tensor("c3", 1, External),
            tensor("new", 1, Intermediate).overwrites("c3"),
        ],
        &[(0, &["c3"], "new")],
    );
    let (reading, [_, c1, y]) = layer(1);
    let near = Bench::new(0);
    let far = Bench::new(1);
    let mut reader = near.executor(&reading);
    let store = reader.copy_store().clone();
    let mut writer = far.lay(Executor::builder().copy_store(&store), &graph, Rules::new());
    let [w, c2] = ["w", "c2"].map(|name| Replica::on_host(name, vec![1]));
    let c1 = reader.replica(c1).unwrap();
    let copy =
        Replica::on_device("c3", far.mock.context().alloc(1).unwrap(), writer.stream()).unwrap();
    assert_refused(writer.bind_replica(c3, &w), "on the executor's main stream");
    writer.bind_replica(c3, &copy).unwrap();
    for (copy, original) in [(&c1, &w), (&c2, &w), (&copy, &c1)] {
        store.insert(copy, original).unwrap();
    }
    store.mark_modified(&w);
    far.step(&mut writer);
    assert_eq!(
        [&w, &c1, &c2, &copy].map(|replica| replica.to_vec().unwrap()),
        [[2]; 4]
    );

    let copies = || [&near, &far].map(|bench| bench.mock.call_count(Some(Call::Copy)));
    let before = copies();
    near.step(&mut reader);
    assert_eq!(copies(), before);
    assert_eq!(reader.read(y).unwrap(), [3]);
    assert_refused(reader.replica(y), "`y` cannot have copies");
}

#[test]
fn a_body_runs_in_its_area_with_its_captures_and_weights() {
    let (body, [step, _, _, result]) = graph_of(
        [
            tensor("step", 1, Weight),
            tensor("x", 1, External),
            tensor("t", 1, Intermediate),
            tensor("r", 1, External),
        ],
        &[(0, &["x", "step"], "t"), (3, &["t"], "r")],
    );
    let mut graph = GraphBuilder::new();
    let [x, y] = [tensor("x", 1, Input), tensor("y", 1, Output)].map(|tensor| graph.tensor(tensor));
    let branch = graph.kernel(
        KernelSpec::new("if")
            .inputs([x])
            .outputs([y])
            .body("then", body),
    );
    let bench = Bench::new(0);
    let graph = graph.build().unwrap();
    let mut executor = bench.executor(&graph);
    executor
        .addresses()
        .body(branch, 0)
        .unwrap()
        .buffer(step)
        .unwrap()
        .fill(10)
        .unwrap();
    executor.write(x, &[1]).unwrap();
    assert_refused(
        executor.step(|launch| Ok(launch.body(0)?.run(|_| Ok(()))?)),
        "`r` is external",
    );
    executor
        .step(|launch| {
            let output = launch.addresses().buffer(y)?;
            let mut body = launch.body(0)?;
            body.bind(result, output)?;
            Ok(body.run(|launch| bench.add_one(launch))?)
        })
        .unwrap();
    assert_eq!(
        (executor.read(y).unwrap(), executor.streams().len()),
        (vec![13], 1)
    );
    assert_eq!(
        (
            bench.arena.stats().static_bytes,
            bench.arena.stats().dynamic_bytes
        ),
        (512, 1536)
    );
}
