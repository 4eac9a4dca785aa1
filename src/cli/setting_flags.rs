//! The flags of `forward` that stand for settings.

use crate::config::Layer;

#[derive(clap::Args)]
pub struct SettingFlags {
    #[command(flatten)]
    layer: Layer,
}

impl SettingFlags {
    pub fn to_layer(&self) -> Layer {
        self.layer.clone()
    }
}
