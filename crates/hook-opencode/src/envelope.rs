use leftoff_core::{HookEvent, HookReport};
use leftoff_hook_support::{Raw, Text, patched_files, report, touched_files};
use serde::Deserialize;

/// One callback of OpenCode's, as the plugin sends it.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(crate) struct Envelope<'a> {
    hook: Raw<'a>,
    directory: Raw<'a>,
    #[serde(rename = "sessionID")]
    session: Raw<'a>,
    input: Raw<'a>,
    output: Raw<'a>,
    event: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Input<'a> {
    #[serde(rename = "sessionID")]
    session: Raw<'a>,
    tool: Raw<'a>,
    args: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Output<'a> {
    parts: Raw<'a>,
    args: Raw<'a>,
    metadata: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct BusEvent<'a> {
    r#type: Raw<'a>,
    properties: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Properties<'a> {
    #[serde(rename = "sessionID")]
    session: Raw<'a>,
    info: Raw<'a>,
    file: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Session<'a> {
    id: Raw<'a>,
    #[serde(rename = "parentID")]
    parent: Raw<'a>,
}

/// A piece of a message.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    text: Raw<'a>,
    /// Added by OpenCode, such as the content of an attached file.
    synthetic: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Metadata<'a> {
    filepath: Raw<'a>,
    filediff: Raw<'a>,
    files: Raw<'a>,
}

/// A tool's arguments, or what its metadata says about one file.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct File<'a> {
    r#type: Raw<'a>,
    #[serde(alias = "file")]
    file_path: Raw<'a>,
    move_path: Raw<'a>,
    patch_text: Raw<'a>,
    command: Raw<'a>,
}

impl Envelope<'_> {
    pub(crate) fn report(&self, named: Option<&str>) -> HookReport {
        let input: Input = self.input.fields();
        let bus: BusEvent = self.event.fields();
        let properties: Properties = bus.properties.fields();
        let info: Session = properties.info.fields();
        let event = match self.hook.text().as_deref().or(named) {
            Some("chat.message") => {
                Some(HookEvent::TurnStarted { prompt: prompt(self.output.fields()) })
            }
            Some("tool.execute.before") => tool_start(&input, self.output.fields()),
            Some("tool.execute.after") => tool_end(&input, self.output),
            Some("dispose") => Some(HookEvent::SessionEnded),
            Some("event") => match bus.r#type.text().as_deref() {
                Some("session.created") if !info.parent.is_truthy() => {
                    Some(HookEvent::SessionStarted)
                }
                Some("session.idle") => Some(HookEvent::TurnEnded),
                Some("file.edited") => HookEvent::edited(properties.file.text()),
                _ => None,
            },
            _ => None,
        };
        let sessions = [self.session, input.session, properties.session, info.id];
        report(sessions.into_iter().find_map(Raw::text), self.directory.text(), event)
    }
}

fn prompt(output: Output<'_>) -> Option<String> {
    let parts = output.parts.items().into_iter().map(Raw::fields::<Part>);
    let typed =
        parts.filter(|part| !part.synthetic.is_truthy()).filter_map(|part| part.text.text());
    let typed: Vec<String> = typed.map(Into::into).collect();
    (!typed.is_empty()).then(|| typed.join("\n"))
}

fn tool_start(input: &Input<'_>, output: Output<'_>) -> Option<HookEvent> {
    let args: File = output.args.fields();
    match &*input.tool.text()? {
        "bash" => HookEvent::command_starting(args.command.text()?),
        "write" | "edit" | "multiedit" => HookEvent::edit_starting(args.file_path.text()),
        "apply_patch" | "patch" => {
            HookEvent::edit_starting(touched_files(&args.patch_text.text()?))
        }
        _ => None,
    }
}

/// The metadata has resolved paths, so the arguments are only a fallback.
fn tool_end(input: &Input<'_>, output: Raw<'_>) -> Option<HookEvent> {
    let metadata = || output.fields::<Output>().metadata.fields::<Metadata>();
    match &*input.tool.text()? {
        "bash" => HookEvent::command_ended(input.args.fields::<File>().command.text()?),
        "write" | "edit" | "multiedit" => {
            let metadata = metadata();
            let resolved = metadata.filepath.text().or_else(|| written(metadata.filediff));
            HookEvent::edited(resolved.or_else(|| written(input.args)))
        }
        "apply_patch" | "patch" => match &metadata().files.items()[..] {
            [] => HookEvent::edited(patched_files(&input.args.fields::<File>().patch_text.text()?)),
            files => HookEvent::edited(files.iter().copied().filter_map(written)),
        },
        _ => None,
    }
}

fn written(file: Raw<'_>) -> Option<Text<'_>> {
    let file: File = file.fields();
    let deleted = file.r#type.text().as_deref() == Some("delete");
    file.move_path.text().or_else(|| file.file_path.text()).filter(|_| !deleted)
}
