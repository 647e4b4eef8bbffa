"""Puts the package's Python files beside its built extension."""

def _linked_files(ctx):
    links = []
    for source in ctx.files.srcs:
        link = ctx.actions.declare_file(source.short_path.removeprefix(ctx.label.package + "/"))
        ctx.actions.symlink(output = link, target_file = source)
        links.append(link)
    return DefaultInfo(files = depset(links))

linked_files = rule(
    doc = "Links each source file to the same path under bazel-bin.",
    implementation = _linked_files,
    attrs = {"srcs": attr.label_list(allow_files = True)},
)
