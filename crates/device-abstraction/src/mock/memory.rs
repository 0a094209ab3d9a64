//! The mock's address space: allocations, reservations, pages, and checked access to them.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::findings::Findings;
use super::shadow::{Actor, Mode, Shadow};
use super::storage::{LastSource, Storage};
use super::{Call, MockBuilder};
use super::{Finding, FindingKind};
use crate::raw::{MIN_ALIGNMENT, RawPage};
use crate::{DeviceError, MemoryInfo, Result};

/// Addresses left unused between regions, so that an overrun lands on nothing.
const GUARD: u64 = 4096;
/// How many released regions are remembered, to name them in a finding.
const MOST_TOMBSTONES: usize = 1 << 16;
const COPY_STEP: u64 = 1 << 20;

/// Physical memory: an allocation or a page.
struct Block {
    len: u64,
    bytes: Storage,
    shadow: Shadow,
    mapped: bool,
}

/// A range of addresses. They are never given out twice, so a stale address is always recognised.
struct Region {
    len: u64,
    /// `None` for a reservation.
    block: Option<usize>,
}

/// A part of an access that lies in one block.
struct Span {
    block: usize,
    inside: Range<u64>,
    address: u64,
}

pub(super) struct Memory {
    settings: MockBuilder,
    pub(super) allocated: u64,
    held_by_others: u64,
    next_address: u64,
    next_block: usize,
    blocks: BTreeMap<usize, Block>,
    regions: BTreeMap<u64, Region>,
    /// The block mapped at each address.
    mappings: BTreeMap<u64, usize>,
    /// The length of each released region.
    tombstones: BTreeMap<u64, u64>,
    last_source: LastSource,
    pub(super) findings: Findings,
}

impl Memory {
    pub(super) fn new(settings: MockBuilder) -> Self {
        Self {
            next_address: (0x1200 + u64::from(settings.index % 16) * 0x1000) << 32,
            settings,
            allocated: 0,
            held_by_others: 0,
            next_block: 1,
            blocks: BTreeMap::new(),
            regions: BTreeMap::new(),
            mappings: BTreeMap::new(),
            tombstones: BTreeMap::new(),
            last_source: LastSource::default(),
            findings: Findings::default(),
        }
    }

    pub(super) fn info(&self) -> MemoryInfo {
        let total = self.settings.capacity;
        MemoryInfo {
            free: total - self.allocated - self.held_by_others,
            total,
        }
    }

    pub(super) fn set_held_by_others(&mut self, bytes: u64) {
        self.held_by_others = bytes.min(self.settings.capacity - self.allocated);
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        self.blocks
            .values()
            .map(|block| block.bytes.resident_bytes())
            .sum()
    }

    fn new_block(&mut self, call: Call, len: u64) -> Result<usize> {
        let MemoryInfo { free, total } = self.info();
        if len > free {
            return Err(call.out_of_memory(len, format!("{free} of {total} bytes are free")));
        }
        let bytes = Storage::new(len, self.settings.poison);
        self.allocated += len;
        self.next_block += 1;
        self.blocks.insert(
            self.next_block,
            Block {
                len,
                bytes,
                shadow: Shadow::new(),
                mapped: false,
            },
        );
        Ok(self.next_block)
    }

    fn drop_block(&mut self, id: usize) {
        self.allocated -= self.blocks.remove(&id).map_or(0, |block| block.len);
    }

    /// Where a region would start, `skew` bytes past a multiple of `alignment`, and where the next one may.
    fn place(&self, call: Call, len: u64, alignment: u64, skew: u64) -> Result<(u64, u64)> {
        let base = self.next_address.next_multiple_of(alignment) + skew;
        match base.checked_add(len) {
            Some(end) if end < 1 << 63 => Ok((base, end + GUARD)),
            _ => Err(call.out_of_memory(len, "no addresses are left".into())),
        }
    }

    pub(super) fn alloc(&mut self, len: u64) -> Result<u64> {
        if len == 0 {
            return Err(self
                .findings
                .invalid_call("an allocation of 0 bytes".into()));
        }
        // No better aligned than CANN promises, so that code which assumes more fails here too.
        let (base, next) = self.place(Call::Alloc, len, GUARD, MIN_ALIGNMENT)?;
        let block = Some(self.new_block(Call::Alloc, len)?);
        self.next_address = next;
        self.regions.insert(base, Region { len, block });
        Ok(base)
    }

    pub(super) fn free(&mut self, host: &Actor, base: u64) -> Result<()> {
        let Some(&Region {
            block: Some(block), ..
        }) = self.regions.get(&base)
        else {
            return Err(self.bad_release(base));
        };
        self.check_idle(host, block, base);
        self.drop_block(block);
        self.bury(base);
        Ok(())
    }

    fn bad_release(&mut self, base: u64) -> DeviceError {
        let (kind, why) = match self.tombstones.contains_key(&base) {
            true => (FindingKind::DoubleFree, "was already released"),
            false => (
                FindingKind::InvalidCall,
                "is not the start of anything that this call releases",
            ),
        };
        self.findings
            .report(kind, Some(base), format!("{base:#x} {why}"))
    }

    fn bury(&mut self, base: u64) {
        self.tombstones
            .extend(self.regions.remove(&base).map(|region| (base, region.len)));
        if self.tombstones.len() > MOST_TOMBSTONES {
            self.tombstones.pop_first();
        }
    }

    /// Reports work on the block that has run only by luck, since the host never waited for it.
    fn check_idle(&mut self, host: &Actor, id: usize, base: u64) {
        let Some(block) = self.blocks.get_mut(&id) else {
            return;
        };
        if let Some((offset, user, mode)) = block.shadow.access(host, Mode::Write, 0..block.len) {
            let at = base + offset;
            let message = format!(
                "{} did not wait for {user}, which {} {at:#x}",
                host.stamp,
                mode.verb()
            );
            self.findings
                .report(FindingKind::UseAfterFree, Some(at), message);
        }
    }

    fn check_pages(&mut self, len: u64) -> Result<u64> {
        match self.settings.page_size {
            Some(page) if len > 0 && len.is_multiple_of(page) => Ok(page),
            _ => Err(self
                .findings
                .invalid_call(format!("{len} bytes is not a whole number of pages"))),
        }
    }

    pub(super) fn reserve(&mut self, len: u64) -> Result<u64> {
        let page = self.check_pages(len)?;
        let most = self.settings.reservation_limit();
        if len > most {
            return Err(
                Call::Reserve.out_of_memory(len, format!("a reservation has at most {most} bytes"))
            );
        }
        let (base, next) = self.place(Call::Reserve, len, page, 0)?;
        self.next_address = next;
        self.regions.insert(base, Region { len, block: None });
        Ok(base)
    }

    pub(super) fn unreserve(&mut self, base: u64) -> Result<()> {
        let Some(&Region { len, block: None }) = self.regions.get(&base) else {
            return Err(self.bad_release(base));
        };
        if self.mappings.range(base..base + len).next().is_some() {
            return Err(self.findings.invalid_call(format!(
                "the reservation at {base:#x} still has mapped pages"
            )));
        }
        self.bury(base);
        Ok(())
    }

    pub(super) fn alloc_page(&mut self, len: u64) -> Result<RawPage> {
        self.check_pages(len)?;
        self.new_block(Call::AllocPage, len).map(RawPage)
    }

    pub(super) fn free_page(&mut self, RawPage(id): RawPage) -> Result<()> {
        match self.blocks.get(&id).map(|block| block.mapped) {
            Some(false) => self.drop_block(id),
            Some(true) => {
                return Err(self
                    .findings
                    .invalid_call(format!("page {id} is freed while mapped")));
            }
            None => {
                return Err(self.findings.report(
                    FindingKind::DoubleFree,
                    None,
                    format!("page {id} is not allocated"),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn map(&mut self, at: u64, len: u64, RawPage(id): RawPage) -> Result<()> {
        let page = self.check_pages(len)?;
        let end = at.saturating_add(len);
        let reserved = (self.regions.range(..=at).next_back())
            .is_some_and(|(base, region)| region.block.is_none() && end <= base + region.len);
        let vacant = (self.mappings.range(..end).next_back())
            .is_none_or(|(start, other)| start + self.blocks[other].len <= at);
        match self.blocks.get_mut(&id) {
            Some(block) if reserved && vacant && at.is_multiple_of(page) && block.len == len && !block.mapped => {
                block.mapped = true;
                self.mappings.insert(at, id);
                Ok(())
            }
            _ => Err(self.findings.invalid_call(format!(
                "cannot map page {id} as {len} bytes at {at:#x}: it takes a whole unmapped page and a vacant, \
                 aligned, reserved range"
            ))),
        }
    }

    pub(super) fn unmap(&mut self, host: &Actor, at: u64) -> Result<()> {
        let Some(id) = self.mappings.remove(&at) else {
            return Err(self
                .findings
                .invalid_call(format!("no mapping starts at {at:#x}")));
        };
        self.check_idle(host, id, at);
        self.blocks
            .entry(id)
            .and_modify(|block| block.mapped = false);
        Ok(())
    }

    fn resolve(&self, start: u64, len: u64) -> Result<SmallVec<[Span; 2]>, (FindingKind, String)> {
        let end = start.saturating_add(len);
        let below = self.regions.range(..=start).next_back();
        let Some((&base, region)) = below.filter(|(base, region)| end <= *base + region.len) else {
            let freed = self
                .tombstones
                .range(..=start)
                .next_back()
                .filter(|(base, len)| start < *base + *len);
            return Err(match (freed, below) {
                (Some((base, len)), _) => (
                    FindingKind::UseAfterFree,
                    format!("in the {len} bytes freed at {base:#x}"),
                ),
                (None, Some((base, region))) => (
                    FindingKind::OutOfBounds,
                    format!("past the end of the {} bytes at {base:#x}", region.len),
                ),
                (None, None) => (FindingKind::OutOfBounds, "below every allocation".into()),
            });
        };
        let mut spans = SmallVec::new();
        let mut address = start;
        while address < end {
            let mapping = || {
                self.mappings
                    .range(base..=address)
                    .next_back()
                    .map(|(at, block)| (*at, *block))
            };
            let found = region.block.map(|block| (base, block)).or_else(mapping);
            let Some((at, block)) =
                found.filter(|(at, block)| address < at + self.blocks[block].len)
            else {
                return Err((
                    FindingKind::OutOfBounds,
                    format!("but no page is mapped at {address:#x}"),
                ));
            };
            let stop = end.min(at + self.blocks[&block].len);
            spans.push(Span {
                block,
                inside: address - at..stop - at,
                address,
            });
            address = stop;
        }
        Ok(spans)
    }

    /// Checks an access, then calls `visit` with each part's storage, place in it, and offset in the access.
    fn access(
        &mut self,
        actor: &Actor,
        mode: Mode,
        (start, len): (u64, u64),
        mut visit: impl FnMut(&mut Storage, Range<u64>, usize),
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let describe = || format!("{} {} {len} bytes at {start:#x}", actor.stamp, mode.verb());
        let spans = (self.resolve(start, len)).map_err(|(kind, why)| {
            self.findings
                .report(kind, Some(start), format!("{}, {why}", describe()))
        })?;
        let mut race = None;
        for span in spans {
            let Some(block) = self.blocks.get_mut(&span.block) else {
                continue;
            };
            let conflict = block.shadow.access(actor, mode, span.inside.clone());
            race = race.or(conflict
                .map(|(at, other, mode)| (span.address + at - span.inside.start, other, mode)));
            visit(
                &mut block.bytes,
                span.inside,
                (span.address - start) as usize,
            );
        }
        if let Some((at, other, mode)) = race {
            let message = format!(
                "{}, and nothing orders it with {other}, which {} {at:#x}",
                describe(),
                mode.verb()
            );
            self.findings.report(FindingKind::Race, Some(at), message);
        }
        Ok(())
    }

    pub(super) fn touch(&mut self, actor: &Actor, mode: Mode, at: u64, len: u64) -> Result<()> {
        self.access(actor, mode, (at, len), |_, _, _| {})
    }

    pub(super) fn read(
        &mut self,
        actor: &Actor,
        mode: Mode,
        at: u64,
        data: &mut [u8],
    ) -> Result<()> {
        self.access(
            actor,
            mode,
            (at, data.len() as u64),
            |bytes, inside, from| {
                bytes.read(
                    inside.start,
                    &mut data[from..][..(inside.end - inside.start) as usize],
                );
            },
        )
    }

    pub(super) fn write(&mut self, actor: &Actor, mode: Mode, at: u64, data: &[u8]) -> Result<()> {
        let backed = self.settings.backed;
        let mut last = std::mem::take(&mut self.last_source);
        let written = self.access(
            actor,
            mode,
            (at, data.len() as u64),
            |bytes, inside, from| {
                if backed {
                    bytes.write(
                        inside.start,
                        &data[from..][..(inside.end - inside.start) as usize],
                        &mut last,
                    );
                }
            },
        );
        self.last_source = last;
        written
    }

    pub(super) fn fill(&mut self, actor: &Actor, at: u64, len: u64, value: u8) -> Result<()> {
        let backed = self.settings.backed;
        self.access(actor, Mode::Write, (at, len), |bytes, inside, _| {
            if backed {
                bytes.fill(inside, value);
            }
        })
    }

    pub(super) fn copy(&mut self, actor: &Actor, from: u64, to: u64, len: u64) -> Result<()> {
        if (1..len).contains(&from.abs_diff(to)) {
            return Err(self
                .findings
                .invalid_call(format!("{} has ends that overlap at {to:#x}", actor.stamp)));
        }
        self.touch(actor, Mode::Read, from, len)?;
        self.touch(actor, Mode::Write, to, len)?;
        if self.settings.backed {
            let mut relay = vec![0; len.min(COPY_STEP) as usize];
            for done in (0..len).step_by(COPY_STEP as usize) {
                let part = &mut relay[..(len - done).min(COPY_STEP) as usize];
                let len = part.len() as u64;
                let mut values = Vec::new();
                self.access(actor, Mode::Peek, (from + done, len), |bytes, inside, _| {
                    values.push(bytes.uniform(inside));
                })?;
                // Copies of gigabytes that were only ever filled would otherwise take minutes.
                if let [Some(value)] = values[..] {
                    self.access(actor, Mode::Poke, (to + done, len), |bytes, inside, _| {
                        bytes.fill(inside, value);
                    })?;
                    continue;
                }
                self.read(actor, Mode::Peek, from + done, part)?;
                self.write(actor, Mode::Poke, to + done, part)?;
            }
        }
        Ok(())
    }

    pub(super) fn leaks(&self) -> Vec<Finding> {
        let mut pages: BTreeMap<_, _> = self
            .blocks
            .iter()
            .map(|(id, block)| (*id, block.len))
            .collect();
        let mut leaks = Vec::new();
        for (&base, region) in &self.regions {
            let what = if region.block.and_then(|id| pages.remove(&id)).is_some() {
                "allocated"
            } else {
                "reserved"
            };
            leaks.push(Finding::new(
                FindingKind::Leak,
                Some(base),
                format!("{} bytes {what} at {base:#x}", region.len),
            ));
        }
        let page_leak =
            |(id, len)| Finding::new(FindingKind::Leak, None, format!("page {id} of {len} bytes"));
        leaks.extend(pages.into_iter().map(page_leak));
        leaks
    }
}
