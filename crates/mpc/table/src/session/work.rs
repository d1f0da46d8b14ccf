//! Carrying out a batch, a count or a load. A server answers only after it has synced the result, and a
//! client needs all three answers.

use std::collections::HashSet;
use std::time::Instant;

use veilram_error::Result;
use veilram_memory::giga::records::{Records, merge, repeats_a_key, share_rows};
use veilram_rep3::Replicated;

use super::Session;
use super::recent::outcome_share;
use super::round::Request;
use crate::format::{CROWDED, FAILED, FOUND, FULL, OVERFLOWED, READ_ONLY, Record, RecordKind};
use crate::service::{Work, refusal};

/// Turns a share of an answer into a share of what every retry has to be told: the sum and the flags, of which
/// `FOUND` becomes `EXISTED`. Shifts and masks are linear, so they work on each share alone.
fn outcome(answer: &[u64], more_flags: u64) -> [u8; 9] {
    let flags = (answer[answer.len() - 1] >> 56) as u8;
    outcome_share(
        ((flags & FOUND) >> 1) ^ flags & (FULL | FAILED | OVERFLOWED | CROWDED) ^ more_flags as u8,
        answer[0],
    )
}

fn words_of(request: &Request) -> &[u64] {
    match &request.part.work {
        Work::Operations(words) => words,
        _ => &[],
    }
}

impl Session<'_> {
    /// Runs the requests as one batch, and answers them. A retry of a known request runs like any
    /// other, but cannot write.
    pub(super) fn run_batch(
        &mut self,
        records: &mut Records,
        requests: Vec<Request>,
    ) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        let shape = self.size().shape();
        let known = self.recent.requests();
        let mut parts = Vec::new();
        let mut may_write = Vec::new();
        let mut seen = HashSet::new();
        for request in &requests {
            let is_first = !self.recent.knows(&request.id) && seen.insert(request.id);
            parts.extend_from_slice(words_of(request));
            may_write.resize(parts.len() / shape.operation_words(), is_first && !request.read_only);
        }
        let served = records.serve(self.engine, parts, &may_write)?;

        // The masks are shares of zero. They make the three parts of an answer fresh, so that a
        // client learns nothing from them but their XOR.
        let mut masks = vec![0; served.answers.words()];
        self.engine.blind(&mut masks);
        let mut answers = Vec::new();
        let mut first = 0;
        for request in &requests {
            let id = request.id;
            let (count, each) =
                (words_of(request).len() / shape.operation_words(), shape.answer_words());
            let Replicated { mut own, next } = served.answers.slice(first..first + count * each);
            let read_only =
                self.engine.public(vec![u64::from(request.read_only) * u64::from(READ_ONLY)]);
            let both = own.chunks(each).zip(next.chunks(each));
            self.recent.note(
                id,
                both.map(|(own, next)| {
                    [outcome(own, read_only.own[0]), outcome(next, read_only.next[0])]
                }),
            );
            // `FOUND` goes with the value that this attempt has read. The sum and the other flags are
            // those of the first attempt, which is the one that took effect.
            let noted =
                self.recent.outcomes(&id).map(|[own, _]| own).chain(std::iter::repeat([0; 9]));
            for (answer, [flags, sum @ ..]) in own.chunks_mut(each).zip(noted) {
                answer[0] = u64::from_le_bytes(sum);
                answer[each - 1] =
                    answer[each - 1] & !(u64::from(!FOUND) << 56) | u64::from(flags) << 56;
            }
            veilram_rep3::xor_into(&mut own, &masks[first..]);
            first += own.len();
            answers.push(bytemuck::cast_slice(&own).to_vec());
        }

        self.state.step.advance();
        let mut entry = vec![Record::secret(RecordKind::Changes, served.changes)];
        entry.extend(self.recent.records(known));
        entry.push(Record::public(RecordKind::State, self.state));
        self.log.append(&entry)?;
        if let Some(renewal) = &self.renewal {
            entry.pop();
            renewal.follow(entry);
        }
        self.service.metrics.count_batch(may_write.len(), start.elapsed());
        tracing::debug!(requests = requests.len(), operations = may_write.len(), time = ?start.elapsed(), "a batch is durable");
        self.service.inbox.expect(requests.len(), start.elapsed());
        requests
            .into_iter()
            .zip(answers)
            .for_each(|(request, answer)| request.part.answer(Ok(answer)));
        Ok(())
    }

    /// Tells the exact number of entries to those who may export, and the rounded one to the others.
    pub(super) fn run_counts(&mut self, records: &Records, requests: Vec<Request>) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let counts = records.count(self.engine)?.own;
        for Request { part, may_export, .. } in requests {
            let mut answer = [counts[usize::from(!may_export)]];
            self.engine.blind(&mut answer);
            part.answer(Ok(answer[0].to_le_bytes().into()));
        }
        self.engine.net().flush()
    }

    /// Applies a load as a new snapshot, and returns the memory to go on with. A retry of a load
    /// that has been applied is only told the outcome.
    pub(super) fn run_load(&mut self, mut records: Records, request: Request) -> Result<Records> {
        let Request { part, id, .. } = request;
        let shape = self.size().shape();
        let Work::Load { id: load, replaces, rows } = part.work else { return Ok(records) };
        let since = Instant::now();
        let parts = self.service.loads.take(&part.caller, load);
        if !self.recent.knows(&id) {
            // Any one server may have lost its rows, and then all three have to refuse.
            let has_rows = (parts.len() / shape.stride()) as u64 == rows;
            let was_evicted = self.service.loads.was_evicted(&part.caller, load);
            let told = self.engine.net().gather(&[has_rows, was_evicted].map(u8::from))?;
            if told.iter().any(|told| told[0] == 0) {
                part.answer(Err(refusal::load_is_gone(told.iter().any(|told| told[1] != 0))));
                return Ok(records);
            }
            let new = share_rows(self.engine, shape, &parts)?;
            drop(parts);
            if repeats_a_key(self.engine, shape, &new)? {
                part.answer(Err(refusal::malformed("the load has a key twice")));
                return Ok(records);
            }
            self.finish_renewal(&mut records)?;
            let kept = Some(records).filter(|_| !replaces);
            let old =
                kept.map_or(Ok(Replicated::default()), |records| records.drain(self.engine))?;
            let (rows, refused) = merge(self.engine, self.size().shape(), old, new)?;
            let flag = |bit: &[u64]| outcome_share((bit[0] & 1) as u8 * FULL, 0);
            self.recent.note(id, [[flag(&refused.own), flag(&refused.next)]].into_iter());
            records = self.renew(rows, since)?;
        }
        let mut answer = [self.recent.outcomes(&id).next().map_or(0, |[own, _]| own[0].into())];
        self.engine.blind(&mut answer);
        part.answer(Ok(vec![answer[0] as u8]));
        Ok(records)
    }
}
