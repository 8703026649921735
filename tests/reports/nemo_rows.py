"""Rollouts in the forms that NeMo Gym's collector has written."""

import json


def said(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def stepped(actions, board):
    call = {"type": "function_call", "call_id": "c", "name": "step", "arguments": json.dumps({"actions": actions})}
    return [call, {"type": "function_call_output", "call_id": "c", "output": json.dumps({"observation": board})}]


def row(reward, output=None, tokens=None, **more):
    response = {"model": "some/model", "output": output or [said("4")], "usage": tokens and {"output_tokens": tokens}}
    request = {"input": [{"role": "user", "content": "Play."}], "instructions": None, "tools": []}
    return {"responses_create_params": request, "response": response, "reward": reward, **more}


def by_tools(reward, success):
    """As in 2025: no seed, no task number, and the usage of the last request."""
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look first."}]}
    return row(reward, [thought, *stepped([], "_XX\n___"), *stepped(["Down"], "X__\n_##")], 23, success=success)


def gymnasium(task, repeat, reward):
    output = [said("<action>Left</action>"), {"role": "user", "content": "Board:\nX_\n__\n\nGo on."}, said("Down")]
    ending = {"terminated": reward > 0, "truncated": reward <= 0, "info": {"success": reward > 0}}
    place = {"_ng_task_index": task, "_ng_rollout_index": repeat, "agent_ref": {"name": "tetris_agent"}}
    return row(reward, output, 40, **ending, **place)


def collected(file, rows):
    file.write_text("".join(json.dumps(each) + "\n" for each in rows))
    return file
