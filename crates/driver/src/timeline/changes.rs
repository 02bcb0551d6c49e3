//! How any two moments differ.

use std::path::PathBuf;

use leftoff_core::Cancel;
use leftoff_runs::Changes;
use leftoff_timeline::View;

use super::Point;
use crate::error::blocking;
use crate::{Driver, Result};

impl Driver {
    /// How the files at `to`, or else now, differ from those at `from`. A run stands for its start
    /// as the first and for its end as the second. With `paths`, only at or under those.
    pub async fn changes(
        &self,
        from: &Point,
        to: Option<&Point>,
        paths: Vec<PathBuf>,
    ) -> Result<Changes> {
        let to = match to {
            Some(Point::Run(run)) => self.ends_of(run)?.1.map(Point::Checkpoint),
            to => to.cloned(),
        };
        let (before, after) = (self.view(Some(from)).await?, self.view(to.as_ref()).await?);
        let root = self.workspace.root().to_owned();
        blocking(move || Ok(Changes::between(&before, &after, &root, &paths)?)).await
    }

    async fn view(&self, point: Option<&Point>) -> Result<View> {
        let timeline = self.timeline().clone().asking_watcher(false);
        match point {
            Some(point) => self.job_for(point, &Default::default()).await?.view().await,
            None => {
                blocking(move || Ok(timeline.lock(&Cancel::default())?.look(Vec::new())?.view()?))
                    .await
            }
        }
    }
}
