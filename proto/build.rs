//! Generates the messages and services with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["client.proto", "container.proto", "master.proto", "node.proto", "token.proto"];
    let mut builder = tonic_prost_build::configure()
        .bytes(".ryarn.v1.Chunk.data")
        .bytes(".ryarn.v1.LogChunk.data")
        .btree_map(".")
        // An order for use as a map key. It says nothing about fitting: `Resources::covers` does.
        .type_attribute(".ryarn.v1.Resources", "#[derive(Eq, PartialOrd, Ord)]");
    for key in ["ApplicationId", "AttemptId", "ContainerId", "SubmissionKey", "Origin", "Platform"] {
        builder = builder.type_attribute(format!(".ryarn.v1.{key}"), "#[derive(PartialOrd, Ord)]");
    }
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).open_files(files)?;
    // For reflection. Every start of a daemon parses it, so it has no comments.
    let descriptors = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    Ok(builder.compile_fds(protox::compile(files, ["proto"])?)?)
}
