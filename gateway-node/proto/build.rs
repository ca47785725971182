//! Generates the API's messages, servers and clients, without needing `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use connectrpc_build::{CodeGenConfig, Config};

fn main() -> Result<(), Box<dyn Error>> {
    let files = [
        "bsfg/v1/boundary.proto",
        "bsfg/v1/connector.proto",
        "bsfg/v1/operator.proto",
        "grpc/health/v1/health.proto",
    ];
    for file in files {
        println!("cargo:rerun-if-changed={file}");
    }

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).open_files(files)?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("bsfg.descriptors");
    fs::write(&descriptors, compiler.encode_file_descriptor_set())?;

    let mut messages = CodeGenConfig::default();
    messages.generate_json = true;
    messages.preserve_unknown_fields = false;
    // A misspelt `causationId` must not lose lineage quietly.
    messages.message_attributes = vec![(".".into(), "#[serde(deny_unknown_fields)]".into())];

    Config::new()
        .buffa_config(messages)
        .descriptor_set(descriptors)
        .files(&files)
        .emit_rerun_directives(false)
        .include_file("_connectrpc.rs")
        .compile()?;
    Ok(())
}
