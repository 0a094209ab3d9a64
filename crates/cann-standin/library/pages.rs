//! Virtual memory.

use crate::runtime::{
    BAD_ARGUMENT, NOT_SUPPORTED, OUT_OF_MEMORY, Outcome, Runtime, call, call_in_context, put,
    require,
};

const PAGE: usize = 2 << 20;
const MAX_RESERVATION: usize = 128 << 30;

/// `aclrtPhysicalMemProp`, as bare words so that a wrong field order in the caller shows.
#[repr(C)]
struct Properties {
    words: [u32; 5],
    reserved: u64,
}

fn check_properties(runtime: &Runtime, properties: Option<&Properties>) -> Outcome {
    let device = runtime.device()? as u32;
    let expected = |given: &Properties| given.words == [0, 0, 4, device, 1] && given.reserved == 0;
    require(
        properties.is_some_and(expected),
        "the properties do not describe huge pages of this device",
    )
}

/// torch_npu reserves a range before it has set a device, to learn whether it can.
fn call_on_addresses(body: impl FnOnce(&mut Runtime) -> Outcome) -> i32 {
    if cfg!(feature = "torch_npu") {
        call(body)
    } else {
        call_in_context(body)
    }
}

fn whole_pages(size: usize) -> Outcome {
    require(
        size > 0 && size.is_multiple_of(PAGE),
        "not a multiple of the granularity",
    )
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMemGetAllocationGranularity(
    properties: Option<&Properties>,
    option: i32,
    size: Option<&mut usize>,
) -> i32 {
    call_in_context(|runtime| {
        check_properties(runtime, properties)?;
        require(matches!(option, 0 | 1), "an unknown option")?;
        put(size, PAGE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtReserveMemAddress(
    base: Option<&mut usize>,
    size: usize,
    alignment: usize,
    wanted: usize,
    flags: u64,
) -> i32 {
    call_on_addresses(|runtime| {
        // torch_npu's probe asks for less than a page.
        whole_pages(if cfg!(feature = "torch_npu") && size > 0 {
            size.max(PAGE)
        } else {
            size
        })?;
        // torch_npu passes the flag 1, for huge pages.
        require(
            (alignment, wanted) == (0, 0) && flags <= u64::from(cfg!(feature = "torch_npu")),
            "a reserved argument is not 0",
        )?;
        if size > MAX_RESERVATION {
            return Err((OUT_OF_MEMORY, "too many addresses for one reservation"));
        }
        let start = runtime.issue(size);
        runtime.reservations.insert(start, size);
        put(base, start)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtReleaseMemAddress(base: usize) -> i32 {
    call_on_addresses(|runtime| {
        let is_empty = |size: &usize| runtime.mappings.range(base..base + size).next().is_none();
        require(
            runtime.reservations.get(&base).is_some_and(is_empty),
            "not an empty reservation",
        )?;
        runtime.reservations.remove(&base);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMallocPhysical(
    page: Option<&mut usize>,
    size: usize,
    properties: Option<&Properties>,
    flags: u64,
) -> i32 {
    call_in_context(|runtime| {
        whole_pages(size)?;
        check_properties(runtime, properties)?;
        require(flags == 0, "a reserved argument is not 0")?;
        put(page, runtime.new_block(size)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtFreePhysical(page: usize) -> i32 {
    call_in_context(|runtime| {
        require(
            runtime
                .blocks
                .get(&page)
                .is_none_or(|block| block.mappings == 0)
                && !runtime.mappings.contains_key(&page),
            "the page is still mapped",
        )?;
        runtime.free_block(page)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMapMem(
    start: usize,
    size: usize,
    offset: usize,
    page: usize,
    flags: u64,
) -> i32 {
    call_in_context(|runtime| {
        if runtime.refuses_mapping {
            return Err((NOT_SUPPORTED, "this chip cannot map pages"));
        }
        require((offset, flags) == (0, 0), "a reserved argument is not 0")?;
        require(
            runtime
                .blocks
                .get(&page)
                .is_some_and(|block| block.len == size),
            "not a page of this size",
        )?;
        let reserved = runtime.reservations.range(..=start).next_back();
        require(
            reserved.is_some_and(|(base, len)| start + size <= base + len),
            "the range is not reserved",
        )?;
        require(start.is_multiple_of(PAGE), "the address is not aligned")?;
        require(
            runtime.mappings.range(start..start + size).next().is_none(),
            "the range is already mapped",
        )?;
        runtime.mappings.insert(start, page);
        runtime
            .blocks
            .entry(page)
            .and_modify(|block| block.mappings += 1);
        runtime.memory_calls += 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtUnmapMem(start: usize) -> i32 {
    call_in_context(|runtime| {
        let page = runtime
            .mappings
            .get(&start)
            .copied()
            .filter(|page| *page != start);
        let page = page.ok_or((BAD_ARGUMENT, "no mapping starts there"))?;
        runtime.mappings.remove(&start);
        runtime
            .blocks
            .entry(page)
            .and_modify(|block| block.mappings -= 1);
        runtime.memory_calls += 1;
        Ok(())
    })
}
