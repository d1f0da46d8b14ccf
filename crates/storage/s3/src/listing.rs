//! Listings, page by page and within limits, since a server can make one go on for ever.

use object_store::ListResult;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use veilram_error::{Error, Result};

use crate::bucket::Bucket;
use crate::failure::Failure;

/// Servers put up to 1,000 names on a page, and a vault's folder holds a few hundred at most.
const MAX_FOLDER_PAGES: usize = 256;
/// This is enough for a run of 8 TiB.
const MAX_TREE_PAGES: usize = 4096;
/// Limits the memory of a listing whose pages are overlong.
const MAX_LISTED_BYTES: usize = 512 << 20;
/// About what an entry takes in memory, beside its name.
const ENTRY_BYTES: usize = 48;

impl Bucket {
    /// Returns the names of the objects and folders directly in `folder`.
    pub async fn entries(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.path(folder);
        let mut names = Vec::new();
        let options = PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() };
        let take = |page: ListResult| {
            let objects = page.objects.into_iter().map(|object| object.location);
            // Consoles make an empty object with the folder's own name.
            let inside = objects.chain(page.common_prefixes).filter(|entry| *entry != path);
            names.extend(inside.filter_map(|entry| Some(entry.filename()?.to_owned())));
            true
        };
        match self.walk(&path, options, MAX_FOLDER_PAGES, take).await? {
            true => Ok(names),
            false => Err(Error::other(format!(
                "the listing of {}/{folder} is too long for a vault or a library: the limit is \
                 {MAX_FOLDER_PAGES} pages",
                self.location
            ))),
        }
    }

    /// Returns the objects below `folder` with their sizes, from behind the name `after`, until
    /// they hold `enough` bytes or the listing reaches its limit.
    pub async fn below(
        &self,
        folder: &str,
        after: Option<&str>,
        enough: u64,
    ) -> Result<Vec<(Path, u64)>> {
        let path = self.path(folder);
        let mut objects = Vec::new();
        let mut total = 0u64;
        let offset = after.map(|name| self.path(name).to_string());
        let take = |page: ListResult| {
            // What is listed may be deleted, so a server that ignores the prefix must not add to it.
            let inside = page.objects.into_iter().filter(|it| it.location.prefix_matches(&path));
            for object in inside {
                if total < enough {
                    total = total.saturating_add(object.size);
                    objects.push((object.location, object.size));
                }
            }
            total < enough
        };
        let options = PaginatedListOptions { offset, ..Default::default() };
        self.walk(&path, options, MAX_TREE_PAGES, take).await?;
        Ok(objects)
    }

    /// Hands pages to `take` for as long as it returns `true`. Returns `false` at a limit.
    async fn walk(
        &self,
        folder: &Path,
        mut options: PaginatedListOptions,
        max_pages: usize,
        mut take: impl FnMut(ListResult) -> bool,
    ) -> Result<bool> {
        let mut listed_bytes = 0;
        for _ in 0..max_pages {
            let Some(PaginatedListResult { result, page_token }) =
                self.page(folder, &options).await?
            else {
                return Ok(true);
            };
            let objects = result.objects.iter().map(|object| &object.location);
            let paths = objects.chain(&result.common_prefixes);
            listed_bytes += paths.map(|path| path.as_ref().len() + ENTRY_BYTES).sum::<usize>();
            if listed_bytes > MAX_LISTED_BYTES {
                break;
            }
            options.page_token = page_token.filter(|token| !token.is_empty());
            if !take(result) || options.page_token.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn page(
        &self,
        folder: &Path,
        options: &PaginatedListOptions,
    ) -> Result<Option<PaginatedListResult>> {
        let prefix = (!folder.as_ref().is_empty()).then(|| format!("{folder}/"));
        let request = || async {
            let reply = self.client.list_paginated(prefix.as_deref(), options.clone()).await;
            match reply.map_err(Failure::from) {
                // Some servers make a bucket at its first write, so a missing one counts as empty.
                Err(failure) if failure.is_missing_bucket() && !self.has_existed() => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        self.ask(request).await
    }
}
