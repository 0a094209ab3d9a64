//! The stores and loads of a schedule. Each links a place on the device to its copy on the host, for one refresh.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use device_abstraction::{DeviceError, Stream};
use kernel_graph::{KernelId, Move, Role, TensorId};
use tensor_copy_store::{CopyStore, Replica};

use crate::error::Result;
use crate::program::Program;
use crate::table::AddressTable;

#[derive(Debug)]
struct Trip {
    device: Replica,
    host: Replica,
    /// For a load: each tensor in the new place, and the one whose size it takes.
    continues: Vec<(TensorId, TensorId)>,
}

#[derive(Debug, Default)]
pub(crate) struct Moves {
    /// Each copy on the host, by the tensor that its moves name.
    pub(crate) on_host: BTreeMap<TensorId, Replica>,
    trips: BTreeMap<KernelId, Trip>,
}

impl Moves {
    /// `on_host` has the weights that another executor already keeps there.
    pub(crate) fn new(
        table: &AddressTable,
        program: &Program,
        streams: &[Stream],
        mut on_host: BTreeMap<TensorId, Replica>,
        simulates_host: bool,
    ) -> Result<Self> {
        let graph = table.graph();
        let weights = graph.tensors().filter(|(_, t)| t.role() == Role::Host);
        let moved = graph.kernels().filter_map(|(_, kernel)| kernel.moves());
        for id in weights.map(|(id, _)| id).chain(moved.map(|(_, id)| id)) {
            if let Entry::Vacant(entry) = on_host.entry(id) {
                entry.insert(host_replica(table, id, &streams[0], simulates_host)?);
            }
        }
        let mut continued = BTreeMap::<TensorId, Vec<_>>::new();
        for (id, tensor) in graph.tensors() {
            if let Some(earlier) = tensor.loaded_from() {
                let root = graph.root(id).0;
                continued.entry(root).or_default().push((id, earlier));
            }
        }
        let mut trips = BTreeMap::new();
        for instruction in &program.instructions {
            let kernel = &graph[instruction.kernel];
            let mut operands = kernel.inputs().iter().chain(kernel.outputs());
            let (Some((kind @ (Move::Store | Move::Load), copy)), Some(&operand)) =
                (kernel.moves(), operands.next())
            else {
                continue;
            };
            let root = graph.root(operand).0;
            let stream = &streams[instruction.route.lane];
            let host = &on_host[&copy];
            let trip = Trip {
                device: Replica::on_device(graph[root].name(), table.buffer(root)?, stream)?,
                // On a stream of its own, a stand-in would add waits that the host does not.
                host: match host.buffer() {
                    Some(buffer) => Replica::on_device(host.name(), buffer.clone(), stream)?,
                    None => host.clone(),
                },
                continues: match kind {
                    Move::Load => continued.remove(&root).unwrap_or_default(),
                    _ => Vec::new(),
                },
            };
            trips.insert(instruction.kernel, trip);
        }
        Ok(Self { on_host, trips })
    }

    /// Queues a move's copy. A free has none: it is only the waits that come before it.
    pub(crate) fn queue(
        &self,
        kernel: KernelId,
        kind: Move,
        copies: &CopyStore,
        table: &mut AddressTable,
    ) -> Result<()> {
        let Some(trip) = self.trips.get(&kernel) else {
            return Ok(());
        };
        let device = trip.device.clone().in_layout(trip.host.layout())?;
        match kind {
            Move::Store => copies.insert(&trip.host, &device)?,
            _ => copies.insert(&device, &trip.host)?,
        }
        let refreshed = copies.refresh(&device);
        copies.remove(&device);
        // If a store fails, what the host had is all that is left.
        if trip.host.is_stale() {
            copies.mark_modified(&trip.host);
        }
        refreshed?;
        for &(tensor, earlier) in &trip.continues {
            let bytes = table.tensor(earlier).size;
            if bytes != table.tensor(tensor).size {
                table.set_size_for_pass(tensor, bytes)?;
            }
        }
        Ok(())
    }
}

fn host_replica(
    table: &AddressTable,
    id: TensorId,
    main: &Stream,
    is_simulated: bool,
) -> Result<Replica> {
    let tensor = &table.graph()[id];
    let context = main.context();
    if is_simulated {
        let buffer = context.alloc(tensor.bytes().max(1))?;
        return Ok(Replica::on_device(
            tensor.name(),
            buffer.slice(0, tensor.bytes())?,
            main,
        )?);
    }
    let too_large =
        |_| DeviceError::InvalidArgument(format!("`{}` is too large for this host", tensor.name()));
    let len = usize::try_from(tensor.bytes()).map_err(too_large)?;
    Ok(Replica::pinned(tensor.name(), context, len)?)
}
