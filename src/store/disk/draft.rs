//! Files that appear whole or not at all.

use super::{Access, Blocks, Disk, File, PARTIAL_SUFFIX, round_up};
use crate::store::Result;
use std::rc::Rc;

/// A file that is being written under another name.
pub struct Draft {
    file: Rc<dyn File>,
}

impl Draft {
    /// Writes `content`, which is not empty, padded to whole blocks.
    pub async fn write(&self, offset: u64, content: &[u8]) -> Result<()> {
        // A write that runs out of space would only come back short.
        self.file.allocate(offset + round_up(content.len()) as u64).await?;
        self.file
            .write(offset, Blocks::filled(content.len(), |bytes| bytes.copy_from_slice(content)))
            .await?;
        Ok(())
    }
}

impl dyn Disk + '_ {
    /// Durably puts a file in place: `content`, then zeros up to `size`.
    pub async fn publish(&self, folder: &str, name: &str, content: &[u8], size: u64) -> Result<()> {
        let fill = async |draft: &Draft| {
            if size > 0 {
                draft.file.allocate(size).await?;
            }
            draft.write(0, content).await
        };
        self.publish_with(folder, name, fill).await
    }

    /// Durably puts in place the file that `fill` writes. If that fails, its space is given back.
    pub async fn publish_with<T>(
        &self,
        folder: &str,
        name: &str,
        fill: impl AsyncFnOnce(&Draft) -> Result<T>,
    ) -> Result<T> {
        // Unique, because two shards may rebuild one index run at once.
        let partial = format!("{folder}/{name}.{:08x}{PARTIAL_SUFFIX}", fastrand::u32(..));
        let draft = Draft { file: self.open(&partial, Access::Create).await? };
        let finish = async {
            let value = fill(&draft).await?;
            draft.file.sync().await?;
            self.rename(&partial, &format!("{folder}/{name}")).await.map(|()| value)
        };
        match finish.await {
            Ok(value) => self.sync_folder(folder).await.map(|()| value),
            Err(cause) => {
                _ = self.remove(&partial).await;
                Err(cause)
            }
        }
    }
}
