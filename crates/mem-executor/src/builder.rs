//! Setting an executor up.

use std::collections::BTreeMap;
use std::sync::Arc;

use device_abstraction::{DeviceError, Stream};
use kernel_graph::{Graph, Role, TensorId};
use mem_adapter::{Arena, Pool};
use mem_recorder::{Recorder, Settings};
use mem_reuse::Placement;
use tensor_copy_store::{CopyStore, Replica};

use crate::error::{ExecutorError, Result};
use crate::executor::Executor;
use crate::hooks::{Hooks, ReplicaCell};
use crate::layout::{self, SharedWeights};
use crate::moves::Moves;
use crate::overlay::{self, SharedRegion, Tenancy, Turns};
use crate::program::Program;
use crate::queues::Queues;

const DEFAULT_MAX_STREAMS: usize = 8;
const IN_OTHER_PLACE: &str = "is on the host in only one of the graphs whose weights are shared; plan both so that it never moves";

impl Executor {
    /// [`ExecutorBuilder::build`] with the default settings.
    pub fn new(arena: &Arena, graph: impl Into<Arc<Graph>>, placement: &Placement) -> Result<Self> {
        Self::builder().build(arena, graph, placement)
    }

    /// The default settings, to change.
    pub fn builder() -> ExecutorBuilder {
        ExecutorBuilder::default()
    }
}

/// The settings of an [`Executor`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ExecutorBuilder {
    max_streams: usize,
    verify: bool,
    simulates_host: bool,
    streams: Vec<Stream>,
    pool: Option<Pool>,
    is_default_pool: bool,
    recorder: Option<Recorder>,
    copies: Option<CopyStore>,
    region: Option<SharedRegion>,
    weights: SharedWeights,
    replicas: BTreeMap<String, ReplicaCell>,
    weights_on_host: BTreeMap<String, Replica>,
    /// The main stream of each executor that memory is shared with.
    partners: Vec<Stream>,
}

impl Default for ExecutorBuilder {
    fn default() -> Self {
        Self {
            max_streams: DEFAULT_MAX_STREAMS,
            verify: true,
            simulates_host: false,
            streams: Vec::new(),
            pool: None,
            is_default_pool: true,
            recorder: None,
            copies: None,
            region: None,
            weights: SharedWeights::new(),
            replicas: BTreeMap::new(),
            weights_on_host: BTreeMap::new(),
            partners: Vec::new(),
        }
    }
}

impl ExecutorBuilder {
    /// The most device streams to use; 8 by default. A graph with more has them share.
    pub fn max_streams(self, max_streams: usize) -> Self {
        Self {
            max_streams,
            ..self
        }
    }

    /// Streams to use before any is created. The first becomes [`Executor::stream`].
    pub fn streams(self, streams: impl IntoIterator<Item = Stream>) -> Self {
        Self {
            streams: streams.into_iter().collect(),
            ..self
        }
    }

    /// With `false`, the placement is only checked to lie within its region. An unsafe one corrupts tensors.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// With `true`, what a schedule moves to the host goes to device memory outside the arena. That is for the mock,
    /// whose own memory costs nothing until it is written, so that it can run a plan that needs a larger host.
    pub fn simulate_host(self, simulates_host: bool) -> Self {
        Self {
            simulates_host,
            ..self
        }
    }

    /// The pool for dynamic tensors. By default, a graph that has any gets one in the arena, which
    /// [`Executor::synchronize`] trims. One that is given here is never trimmed by the executor.
    pub fn pool(self, pool: &Pool) -> Self {
        Self {
            pool: Some(pool.clone()),
            is_default_pool: false,
            ..self
        }
    }

    /// The recorder. By default it has one of its own, with [`Settings::from_env`].
    pub fn recorder(self, recorder: &Recorder) -> Self {
        Self {
            recorder: Some(recorder.clone()),
            ..self
        }
    }

    /// The store in which its [replicas](Executor::replica) have their copies. By default it has its own.
    pub fn copy_store(self, copies: &CopyStore) -> Self {
        Self {
            copies: Some(copies.clone()),
            ..self
        }
    }

    /// Puts the planned region on that of `other`, which grows if need be. The two then take turns: writing
    /// an input of one, or running it, ends the life of the other's planned inputs and outputs.
    ///
    /// It also takes the streams of `other`, and its pool, recorder and copy store unless others are given.
    pub fn overlay(self, other: &Executor) -> Self {
        Self {
            region: Some(other.region.clone()),
            ..self.beside(other)
        }
    }

    /// Uses the weights of `other` for those of the same name. It takes what [`overlay`](Self::overlay) also does.
    pub fn share_weights(mut self, other: &Executor) -> Self {
        for (&id, cell) in &other.hooks.replicas {
            let tensor = &other.graph()[id];
            if let (Role::Weight, Some(buffer)) = (tensor.role(), &other.table.outside[&id].buffer)
            {
                self.weights.insert(tensor.name().into(), buffer.clone());
                self.replicas.insert(tensor.name().into(), cell.clone());
            } else if let (Role::Host, Some(replica)) = (tensor.role(), cell.get()) {
                self.weights_on_host
                    .insert(tensor.name().into(), replica.clone());
            }
        }
        self.beside(other)
    }

    fn beside(mut self, other: &Executor) -> Self {
        self.partners.push(other.stream().clone());
        self.streams = other.streams().into();
        if let (None, Some(pool)) = (&self.pool, other.pool()) {
            self.pool = Some(pool.clone());
            self.is_default_pool = other.queues.is_default_pool;
        }
        self.recorder
            .get_or_insert_with(|| other.recorder().clone());
        self.copies
            .get_or_insert_with(|| other.copy_store().clone());
        self
    }

    /// Lays the graph out in `arena`, and creates the streams and events that `placement` assumes.
    pub fn build(
        self,
        arena: &Arena,
        graph: impl Into<Arc<Graph>>,
        placement: &Placement,
    ) -> Result<Executor> {
        let graph = graph.into();
        let context = arena.context();
        let rules = placement.rules();
        let _span = tracing::info_span!("lay out", kernels = graph.kernels().len()).entered();
        self.check(arena)?;
        if self.verify {
            layout::verify(&graph, placement)?;
        }
        let on_host = self.shared_on_host(&graph)?;
        let program = Program::new(&graph, placement, rules.streams(), self.max_streams)?;
        let mut streams = self.streams;
        streams.truncate(program.lanes);
        while streams.len() < program.lanes {
            streams.push(context.create_stream()?);
        }
        let events = (0..program.events)
            .map(|_| context.create_event())
            .collect::<Result<_, _>>()?;
        let pool = match self.pool {
            None if program.needs_pool() => Some(Pool::builder().build_in(arena)?),
            pool => pool,
        };
        let barrier = context.create_event()?;
        let is_default_pool = self.is_default_pool;
        let queues = Queues {
            streams,
            events,
            barrier,
            pool,
            is_default_pool,
            profile: rules.profile(),
        };

        // Last, because a region that has grown stays so.
        let (table, region) = match self.region {
            Some(region) => {
                let turns = overlay::lock(&region)?;
                let (table, _) = layout::lay_out(
                    arena,
                    graph.clone(),
                    placement,
                    Some(&turns.block),
                    &self.weights,
                )?;
                (table, region.clone())
            }
            None => {
                let (table, block) =
                    layout::lay_out(arena, graph.clone(), placement, None, &self.weights)?;
                (table, Turns::new(block))
            }
        };
        let moves = Moves::new(
            &table,
            &program,
            &queues.streams,
            on_host,
            self.simulates_host,
        )?;
        let replicas = table
            .outside
            .keys()
            .filter_map(|&id| match graph[id].role() {
                Role::Weight => Some((
                    id,
                    self.replicas
                        .get(graph[id].name())
                        .cloned()
                        .unwrap_or_default(),
                )),
                Role::Host => Some((id, Arc::new(moves.on_host[&id].clone().into()))),
                Role::External => Some((id, ReplicaCell::default())),
                _ => None,
            });
        let hooks = Hooks {
            recorder: self
                .recorder
                .unwrap_or_else(|| Recorder::with_settings(Settings::from_env())),
            copies: self.copies.unwrap_or_default(),
            replicas: replicas.collect(),
            moves,
            unmarked: Vec::new(),
            #[cfg(feature = "dump")]
            dump: Default::default(),
        };
        tracing::debug!(
            streams = program.lanes,
            events = program.events,
            "laid the graph out"
        );
        let tenancy = Tenancy::default();
        Ok(Executor {
            program,
            queues,
            hooks,
            table,
            region,
            tenancy,
            staging: None,
            steps: 0,
        })
    }

    /// The weights on the host that the graph shares with others.
    fn shared_on_host(&self, graph: &Graph) -> Result<BTreeMap<TensorId, Replica>> {
        let mut shared = BTreeMap::new();
        for (id, tensor) in graph.tensors().filter(|(_, t)| t.base().is_none()) {
            let is_on_device = self.weights.contains_key(tensor.name());
            let problem = match (tensor.role(), self.weights_on_host.get(tensor.name())) {
                (Role::Host, Some(replica)) if replica.len() == tensor.bytes() => {
                    shared.insert(id, replica.clone());
                    continue;
                }
                (Role::Host, Some(_)) => layout::OTHER_SIZE,
                (Role::Host, None) if is_on_device => IN_OTHER_PLACE,
                (Role::Weight, Some(_)) => IN_OTHER_PLACE,
                _ => continue,
            };
            let tensor = tensor.name().into();
            return Err(ExecutorError::Tensor { tensor, problem });
        }
        Ok(shared)
    }

    fn check(&self, arena: &Arena) -> Result<()> {
        if self.max_streams == 0 {
            Err(ExecutorError::NoStreams)
        } else if self
            .partners
            .iter()
            .any(|main| Some(main) != self.streams.first())
        {
            Err(ExecutorError::MainStreamsDiffer)
        } else if self
            .streams
            .iter()
            .any(|stream| stream.context() != arena.context())
        {
            Err(DeviceError::WrongDevice("stream").into())
        } else {
            Ok(())
        }
    }
}
