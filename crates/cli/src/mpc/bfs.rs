//! `veilram mpc bfs`.

use std::path::PathBuf;

use veilram_error::{Error, Result};
use veilram_input::{Edges, clean, is_whole_float};
use veilram_programs::{Bfs, Graph, Question};

use super::by_name;
use super::session::Session;
use crate::dialect::DialectArgs;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    /// Party 0's edges: CSV with the columns from and to, or source and target
    #[arg(long, value_name = "FILE")]
    edges: Option<PathBuf>,
    /// Party 1's edges, if it has any
    #[arg(long, value_name = "FILE")]
    more_edges: Option<PathBuf>,
    /// The vertex to start at
    #[arg(long, value_name = "NAME")]
    from: String,
    /// Follow each edge only from its first name to its second
    #[arg(long)]
    directed: bool,
    /// Count vertices that are further away as out of reach; for a few hops this is far faster
    #[arg(long, value_name = "N")]
    max_hops: Option<usize>,
    /// Tell all parties the names, and parties 0 and 1 all hops, as --local does; all have to give it
    #[arg(long)]
    share_names: bool,
    /// The two columns of an edge's ends, if they have other headings
    #[arg(long, value_name = "FROM,TO", value_parser = two_names)]
    columns: Option<[String; 2]>,
    /// The same for --more-edges, if that file has other headings again
    #[arg(long, value_name = "FROM,TO", value_parser = two_names)]
    more_columns: Option<[String; 2]>,
    /// Take names such as 2 and 2.0 for two vertices, which is otherwise refused
    #[arg(long)]
    exact_names: bool,
    #[command(flatten)]
    dialect: DialectArgs,
}

/// Parses two headings. They are one row of CSV, so a heading with a comma goes in quotation marks.
fn two_names(text: &str) -> Result<[String; 2], &'static str> {
    let mut rows = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let names = rows.records().next().and_then(|row| row.ok()).unwrap_or_default();
    let names: Vec<_> = names.iter().map(str::to_owned).collect();
    names.try_into().map_err(|_| "give two headings, with a comma between them")
}

impl Args {
    pub fn run(&self, session: &Session) -> Result<()> {
        let dialect = session.checked(self.dialect.get())?;
        let read = |owner, flag, path, columns: Option<&[String; 2]>| {
            let columns = columns.map(|names| names.each_ref().map(String::as_str));
            session.input(owner, flag, path, |path: &PathBuf| {
                Edges::read(path, &dialect, columns)
                    .inspect(|edges| super::note_remarks(path, &edges.remarks))
            })
        };
        let more_columns = self.more_columns.as_ref().or(self.columns.as_ref());
        let more = match self.more_edges {
            Some(_) => read(1, "--more-edges", &self.more_edges, more_columns)?,
            None => None,
        };
        let edges = [read(0, "--edges", &self.edges, self.columns.as_ref())?, more];
        let from = clean(&self.from);
        let shares_names = self.share_names || session.is_local();
        let question = Question {
            start: &from,
            is_directed: self.directed,
            max_hops: self.max_hops,
            shares_names,
        };
        session.run(&format!("bfs {question:?}"), |party| {
            let own = [0, 1].map(|owner| match &edges[owner] {
                Some(Edges { names, pairs, .. }) if party.is(owner) => Graph { names, pairs },
                _ => Graph::default(),
            });
            let search = Bfs::prepare(party, own, question, session.common.scheme)?;
            // The names are checked once in each process that has an input.
            if party.is(0) || (party.is(1) && !session.is_local()) {
                self.check_names(&search).inspect_err(|_| party.call_off())?;
            }
            session.finish(party, &search, by_name)
        })
    }

    fn check_names(&self, search: &Bfs<'_>) -> Result<()> {
        let names = &search.known_names();
        let is_in_doubt = |name: &&String| {
            is_whole_float(name) && search.matches_in_secret() && !self.exact_names
        };
        if let Some(name) = names.iter().find(is_in_doubt) {
            return Err(Error::invalid(format!(
                "{name} would not match the other party's vertex without .0; remove that, or give --exact-names"
            )));
        }
        if let Some([first, second]) = Edges::differ_in_case(names) {
            note(format!("{first:?} and {second:?} count as two vertices"));
        }
        match Edges::differ_in_zeros(names).filter(|_| !self.exact_names) {
            Some([whole, float]) => Err(Error::invalid(format!(
                "{whole} and {float} may be one vertex; write them alike, or give --exact-names"
            ))),
            None => Ok(()),
        }
    }
}
