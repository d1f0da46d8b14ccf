//! Carrying out a batch or a load. A server answers only after it has synced the result, and a
//! client needs all three answers.

use std::collections::HashSet;
use std::time::Instant;

use veilram_error::Result;
use veilram_memory::giga::records::{Records, merge, repeats_a_key, share_rows};
use veilram_rep3::Replicated;

use super::round::Request;
use super::{Session, Work};
use crate::format::{FOUND, FULL, READ_ONLY};
use crate::http::Refusal;
use crate::journal::{Kind, Record};

/// From the flags that the memory gives, what a retry has to be told.
fn outcome(last_word: u64) -> u8 {
    let flags = (last_word >> 56) as u8;
    (flags & FOUND) >> 1 | flags & FULL
}

fn words_of(request: &Request) -> &[u64] {
    match &request.part.work {
        Work::Operations(words) => words,
        Work::Load { .. } => &[],
    }
}

impl Session<'_> {
    /// A request that was seen before runs like any other, but cannot write.
    pub(super) fn run_batch(
        &mut self,
        records: &mut Records,
        requests: Vec<Request>,
    ) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let (start, shape, known) = (Instant::now(), self.size().shape(), self.ledger.requests());
        let (mut parts, mut may_write, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for request in &requests {
            let is_first = !self.ledger.knows(&request.id) && seen.insert(request.id);
            parts.extend_from_slice(words_of(request));
            may_write.resize(parts.len() / shape.stride(), is_first && !request.read_only);
        }
        let served = records.serve(self.engine, parts, &may_write)?;

        // Fresh shares, so that the client's three parts tell it nothing but the answer.
        let mut masks = vec![0; served.answers.words()];
        self.engine.blind(&mut masks);
        let (mut answers, mut first) = (Vec::new(), 0);
        for request in &requests {
            let (id, count) = (request.id, words_of(request).len() / shape.stride());
            let Replicated { mut own, next } =
                served.answers.slice(first..first + count * shape.words);
            let last_words = (1..count + 1).map(|record| record * shape.words - 1);
            let barred =
                self.engine.public(vec![u64::from(request.read_only) * u64::from(READ_ONLY)]);
            let [own_flag, next_flag] = [barred.own[0] as u8, barred.next[0] as u8];
            self.ledger.note(
                id,
                last_words
                    .clone()
                    .map(|at| [outcome(own[at]) ^ own_flag, outcome(next[at]) ^ next_flag]),
            );
            let noted = self.ledger.outcomes(&id).map(|[own, _]| own).chain(std::iter::repeat(0));
            for (at, noted) in last_words.zip(noted) {
                own[at] = own[at] & !(u64::from(!FOUND) << 56) | u64::from(noted) << 56;
            }
            veilram_rep3::xor_into(&mut own, &masks[first..]);
            first += own.len();
            answers.push(bytemuck::cast_slice(&own).to_vec());
        }

        self.state.step += 1;
        let mut entry = vec![Record::secret(Kind::Changes, served.changes)];
        entry.extend(self.ledger.records(known));
        entry.push(Record::public(Kind::State, self.state));
        self.journal.append(&entry)?;
        self.service.metrics.count_batch(may_write.len(), start.elapsed());
        requests
            .into_iter()
            .zip(answers)
            .for_each(|(request, answer)| request.part.answer(Ok(answer)));
        Ok(())
    }

    pub(super) fn run_load(&mut self, mut records: Records, request: Request) -> Result<Records> {
        let (Request { part, id, .. }, shape) = (request, self.size().shape());
        let Work::Load { name, replaces, rows } = part.work else { return Ok(records) };
        let (since, parts) = (Instant::now(), self.service.loads.take(&part.holder, name));
        if !self.ledger.knows(&id) {
            let has_rows = (parts.len() / shape.stride()) as u64 == rows;
            let was_pushed_out = self.service.loads.was_pushed_out(&part.holder, name);
            let told = self.engine.net().gather(&[has_rows, was_pushed_out].map(u8::from))?;
            if told.iter().any(|told| told[0] == 0) {
                part.answer(Err(Refusal::load_is_gone(told.iter().any(|told| told[1] != 0))));
                return Ok(records);
            }
            let new = share_rows(self.engine, shape, &parts)?;
            drop(parts);
            if repeats_a_key(self.engine, shape, &new)? {
                part.answer(Err(Refusal::malformed("the load has a key twice")));
                return Ok(records);
            }
            let kept = Some(records).filter(|_| !replaces);
            let old =
                kept.map_or(Ok(Replicated::default()), |records| records.drain(self.engine))?;
            let (rows, refused) = merge(self.engine, shape, old, new)?;
            let flag = |bit: &[u64]| (bit[0] & 1) as u8 * FULL;
            self.ledger.note(id, [[flag(&refused.own), flag(&refused.next)]].into_iter());
            records = self.renew(rows, since)?;
        }
        let mut answer = [self.ledger.outcomes(&id).next().map_or(0, |[own, _]| own.into())];
        self.engine.blind(&mut answer);
        part.answer(Ok(vec![answer[0] as u8]));
        Ok(records)
    }
}
