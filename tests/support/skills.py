def plant_skill(top, name, about="Does a thing.", head="", body="Do it well."):
    (folder := top / name).mkdir(parents=True, exist_ok=True)
    text = f"---\nname: {folder.name}\ndescription: {about}\n{head}\n---\n{body}\n"
    (folder / "SKILL.md").write_text(text)
    return folder
