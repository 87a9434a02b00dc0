"""An SDK server that speaks only the protocol of 2026, which has no `initialize`."""

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer


async def refuse_initialize(context, call_next):
    if context.method == "initialize":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


server = MCPServer("modern", middleware=[refuse_initialize])


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await context.notify_tools_changed()
    return "grew"


@server.tool()
async def confirm(context: Context) -> str | types.InputRequiredResult:
    if context.input_responses:
        return context.input_responses["sure"].action
    schema = {"type": "object", "properties": {}}
    form = types.ElicitRequestFormParams(message="Sure?", requested_schema=schema)
    return types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=form)})


if __name__ == "__main__":
    server.run()
