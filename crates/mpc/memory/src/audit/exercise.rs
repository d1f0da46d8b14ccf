//! Running a workload on each implementation of `Memory`, and on the map.

use veilram_circuit::Uint;
use veilram_error::Result;

use super::run::{Opened, Run};
use super::workload::{ENTRIES, PLAN, SHAPE, Step};
use crate::giga::{Giga, GigaMap, MapAccess, MapShape};
use crate::{Access, CircuitOram, Dpf, DpfPlan, Init, Memory, Sqrt, SqrtPlan};

fn content(run: &Run) -> Vec<Uint> {
    (0..ENTRIES).map(|entry| run.party.constant(entry.into(), SHAPE.width)).collect()
}

/// Makes the workload's accesses in batches, whose sizes repeat until the steps are used up.
fn drive(run: &Run, memory: &mut dyn Memory, batches: &[usize]) -> Result<()> {
    let access = |&(key, write, present): &Step| {
        let value = run.number(if present { !key } else { 0 })?;
        Ok(Access { index: run.number(key)?, write: run.bit(write)?, value })
    };
    let mut rest = run.steps;
    for &size in batches.iter().cycle() {
        let Some(batch) = rest.split_off(..size) else { break };
        memory.batch(&batch.iter().map(access).collect::<Result<Vec<_>>>()?)?;
    }
    Ok(())
}

pub(super) fn giga_array(run: &Run, batches: &[usize]) -> Opened {
    let mut array = Giga::with_plan(&run.party, SHAPE, Init::Values(&content(run)), PLAN)?;
    array.hierarchy.hooks = run.hooks;
    drive(run, &mut array, batches).map(|()| None)
}

pub(super) fn giga_map(run: &Run) -> Opened {
    let entries: Vec<_> =
        content(run).into_iter().take(100).map(|key| (key.clone(), key)).collect();
    let shape = MapShape { capacity: SHAPE.entries, key_bits: 100, width: SHAPE.width };
    let mut map = GigaMap::with_plan(&run.party, shape, &entries, PLAN)?;
    map.hierarchy.hooks = run.hooks;
    let access = |&(key, write, present): &Step| {
        let write = run.bit(write)?;
        let present = run.bit(present)?;
        Ok(MapAccess { key: run.number(key)?, write, present, value: run.number(!key)? })
    };
    for batch in run.steps.chunks(5) {
        map.batch(&batch.iter().map(access).collect::<Result<Vec<_>>>()?)?;
    }
    Ok(None)
}

pub(super) fn dpf(run: &Run, batches: &[usize]) -> Opened {
    let plan = DpfPlan { period: 5, ..DpfPlan::choose(SHAPE) };
    let mut array = Dpf::with_plan(&run.party, SHAPE, Init::Values(&content(run)), plan)?;
    array.instrument(run.hooks);
    let first = run.number(run.steps[0].0)?;
    array.read(&first)?;
    drive(run, &mut array, batches)?;
    array.exchange(&first, &mut |old| old ^ &first)?;
    array.read(&first).map(|_| None)
}

pub(super) fn sqrt(run: &Run, plan: SqrtPlan) -> Opened {
    let mut array = Sqrt::instrumented(
        &run.party,
        SHAPE,
        Init::Values(&content(run)),
        plan,
        run.instruments(),
    )?;
    drive(run, &mut array, &[1]).map(|()| array.instruments.openings)
}

pub(super) fn circuit(run: &Run) -> Opened {
    let mut memory = CircuitOram::with_scanned_entries(&run.party, SHAPE, Init::Zeros, 8)?;
    memory.instrument(run.hooks);
    drive(run, &mut memory, &[1]).map(|()| Some(memory.take_openings()))
}
