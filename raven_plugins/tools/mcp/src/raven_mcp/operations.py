"""What the model can do with a connected server."""

from mcp import Client

from raven_kernel import Json, ToolResult, in_thread
from raven_mcp import results
from raven_mcp.link import as_json, pages


async def call(client: Client, tool: str, arguments: Json) -> ToolResult:
    return await in_thread(results.of_call, as_json(await client.call_tool(tool, arguments)))


async def resources(client: Client, arguments: Json) -> ToolResult:
    if uri := arguments.get("uri"):
        return await in_thread(results.of_resource, as_json(await client.read_resource(str(uri))))
    templates = await pages(client.list_resource_templates, "resource_templates")
    return results.of_catalogue([*await pages(client.list_resources, "resources"), *templates])


async def prompts(client: Client, arguments: Json) -> ToolResult:
    if name := arguments.get("name"):
        values = {key: str(value) for key, value in dict(arguments.get("arguments") or {}).items()}
        return await in_thread(
            results.of_prompt, as_json(await client.get_prompt(str(name), values))
        )
    return results.of_catalogue(await pages(client.list_prompts, "prompts"))
